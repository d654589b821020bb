"""From bulk counts to the log scale on which batches are corrected."""

from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._anndata.genes import match_genes, own_columns, warn_of_unmatched
from .._anndata.reader import Input
from .._anndata.slots import Slot, resolve_input
from .._store.records import NORMALISATION_KEY, loaded
from .._utils.messages import either, inform, listing, option
from .._values.normalisation import PRIOR_COUNT, pooled
from .._values.values import AMOUNTS, Kind
from ._library_sizes import MIN_COUNT, expressed, library_sizes, tmm_factors
from ._logs import Destination, Fitted, read_samples, recipe_like

# Of the reference's reads, new samples must list the genes that hold this share.
_LEAST_SHARED = 0.5


def log_cpm(
    adata: AnnData,
    *,
    min_count: float = MIN_COUNT,
    min_samples: int | None = None,
    like: Fitted | None = None,
    layer: str | None = None,
    use: Any = None,
    key_added: str | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Turn bulk counts into log2 counts per million, and drop the genes with too few reads.

    Library sizes are adjusted by the trimmed mean of M-values (TMM), so that a few abundant genes do not move all the
    others. Two reads are added to each count of a library of average size, and proportionally to the others.

    Parameters
    ----------
    adata
        Raw counts of bulk or pooled samples. Estimated counts, as from salmon or RSEM, need not be whole.
    min_count, min_samples
        A gene is kept if it has `min_count` reads, at the median library size, in `min_samples` samples: by default
        a tenth of them, and at least two. ``min_count=0`` keeps every gene.
    like
        Data that this function has normalised, or a correction or reference that was made from such data. The
        samples get its genes and its scale, and each one's result does not depend on the others. Use it for new
        samples.
    layer, use
        Where to read the counts instead of ``X``: a layer's name, or ``use="raw"``.
    key_added
        Write to this layer, and leave the values of ``X`` alone.
    copy
        Return a new AnnData, and leave `adata` as it is.

    Returns
    -------
    AnnData or None
        The copy, if one was asked for. It has only the genes that were kept.

        ``X``, or ``layers[key_added]``
            log2 counts per million, dense float64. For ``X``, ``uns["log1p"]`` tells scanpy the base.
        ``layers["counts"]``
            The counts, if they were in the ``X`` that is replaced.
        ``obs["library_size"]``
            The adjusted library sizes. They go to ``obs["condo_library_size"]`` if a column of yours has that name.
        ``uns["condo_normalisation"]``
            What `like` needs, which includes the mean of the samples. A correction or reference keeps a copy.

    Examples
    --------
    >>> import anndata, numpy as np, condo_sc as cs
    >>> old, new = (anndata.AnnData(np.random.default_rng(n).poisson(50, (n, 100))) for n in (6, 1))
    >>> cs.pp.log_cpm(old)
    >>> cs.pp.log_cpm(new, like=old)
    """
    source = Input.read(adata, resolve_input(layer, None, use), needs_genes=True)
    if not (isinstance(min_count, Real) and min_count >= 0):
        raise ValueError(f"{option('min_count', min_count)} must be a number of reads, 0 or more.")
    if not (min_samples is None or (isinstance(min_samples, Integral) and 1 <= min_samples <= adata.n_obs)):
        raise ValueError(f"{option('min_samples', min_samples)} must be a whole number from 1 to {adata.n_obs:,}.")
    destination = Destination(source, key_added, "log_cpm", "counts")
    counts = _read_counts(source)
    destination.check_room(counts)
    if like is None:
        kept, sizes, recipe = _learn(counts, source, min_count, min_samples)
    else:
        kept, sizes, recipe = _follow(counts, source, recipe_like(like, "log_cpm"))
    logs = _logs(counts[:, kept], sizes, recipe["prior"])
    if (columns := own_columns(source)) is not None:
        logs, kept = logs[:, (np.cumsum(kept) - 1)[columns[kept[columns]]]], kept[columns]

    earlier = loaded(adata.uns.get(NORMALISATION_KEY)) or {}
    ours = "library_size" not in adata.obs or (earlier and earlier.get("sizes", "library_size") == "library_size")
    size_key = "library_size" if ours else "condo_library_size"
    adata = adata.copy() if copy else adata
    adata._inplace_subset_var(kept)
    destination.write(adata, logs, {**recipe, "sizes": size_key}, {Slot("obs", size_key): sizes})
    inform(f"Kept {kept.sum():,} of {len(kept):,} genes, and took log2 counts per million.")
    return adata if copy else None


def _read_counts(source: Input) -> np.ndarray:
    names, call = source.adata.obs_names, either("log_cpm", "--log-cpm")
    counts = read_samples(source, "log_cpm")
    if not np.isfinite(counts).all():
        raise ValueError(
            f"Counts cannot be missing or infinite, as some of {listing(names[~np.isfinite(counts).all(axis=1)], 3)} "
            "are. Write 0 for a gene without reads. For intensities, use "
            f"{either('cs.pp.log_intensities', '--log-intensities')}."
        )
    _check_reads(counts, names)
    values = source.probe().values
    if counts.min() < 0 or values.kind not in (*AMOUNTS, Kind.OTHER):
        way_out = source.elsewhere([Kind.COUNTS]) or f"Pass raw counts, or leave out {call}."
        raise ValueError(f"Values from {counts.min():.3g} to {counts.max():.3g} look logged already. {way_out}")
    return counts


def _check_reads(counts: np.ndarray, names: pd.Index) -> None:
    if not counts.size or (empty := ~counts.any(axis=1)).any():
        which = listing(names[empty] if counts.size else names)
        raise ValueError(f"The samples {which} have no reads in the genes that are kept. Remove them.")


def _logs(counts: np.ndarray, sizes: np.ndarray, prior: float) -> np.ndarray:
    return np.log2((counts / sizes[:, None] + prior) / (1 + 2 * prior) * 1e6)


def _learn(
    counts: np.ndarray, source: Input, min_count: float, min_samples: int | None
) -> tuple[np.ndarray, np.ndarray, Mapping[str, Any]]:
    """The genes to keep, the library sizes, and what new samples need."""
    kept = expressed(counts, min_count, min_samples)
    if not kept.any():
        raise ValueError(f"No gene has {min_count:g} reads in enough samples. Lower {option('min_count')}.")
    counts = counts[:, kept]
    _check_reads(counts, source.adata.obs_names)
    sizes = library_sizes(counts)
    recipe = {"method": "log_cpm", "genes": source.genes, "prior": PRIOR_COUNT / float(sizes.mean())}
    recipe = pooled(recipe, kept, _logs(counts, sizes, recipe["prior"]).mean(axis=0))
    # These samples, if they came again as new ones, would on average get the sizes that they have now.
    again = counts.sum(axis=1) * tmm_factors(counts, recipe["reference"][kept])
    return kept, sizes, recipe | {"centre": float(np.exp(np.log(again / sizes).mean()))}


def _follow(
    counts: np.ndarray, source: Input, recipe: Mapping[str, Any]
) -> tuple[np.ndarray, np.ndarray, Mapping[str, Any]]:
    """The same, from an earlier `recipe`."""
    genes, wanted = pd.Index(recipe["genes"]), np.array(recipe["kept"], bool)
    reference, known = np.array(recipe["reference"])[wanted], genes[wanted]
    places = np.flatnonzero(wanted) if source.genes.equals(genes) else match_genes(source, known, "earlier data")
    shared = reference[places >= 0]
    if shared.sum() < _LEAST_SHARED * reference.sum():
        raise ValueError(
            f"The new samples lack {(places < 0).sum():,} of the {len(known):,} earlier genes "
            f"({listing(known[places < 0], 3)}). Count them with the same annotation, and pass all genes."
        )
    warn_of_unmatched(source, known, "earlier data", extra_stay=False)
    counts = counts[:, places[places >= 0]]
    _check_reads(counts, source.adata.obs_names)
    sizes = counts.sum(axis=1) * tmm_factors(counts, shared) * reference.sum() / shared.sum() / recipe["centre"]
    return np.isin(np.arange(len(source.genes)), places), sizes, recipe
