"""From bulk counts to the log scale on which batches are corrected."""

from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._anndata.columns import check_anndata
from .._anndata.slots import resolve_input
from .._correction.correction import Correction
from .._matrix import wrap
from .._utils.memory import require_memory
from .._utils.messages import either, inform, listing, option, warn
from ._library_sizes import MIN_COUNT, expressed, tmm_factors, typical_sample

NORMALISATION_KEY = "condo_normalisation"
LARGEST_LOG = 50
"""No measurement has a logarithm above this."""
_PRIOR_COUNT = 2
_MOST_SAMPLES = 50_000
# Of the reference's reads, new samples must list the genes that hold this share.
_LEAST_SHARED = 0.5


def log_cpm(
    adata: AnnData,
    *,
    min_count: float = MIN_COUNT,
    min_samples: int | None = None,
    like: AnnData | Correction | None = None,
    layer: str | None = None,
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
        Data that this function has normalised, or a correction that was fitted on such data. The samples get its
        genes and its scale, and each one's result does not depend on the others. Use it for new samples.
    layer
        Read the counts from this layer instead of ``X``.
    copy
        Return a new AnnData, and leave `adata` as it is.

    Returns
    -------
    AnnData or None
        The copy, if one was asked for. It has only the genes that were kept.

        ``X``
            log2 counts per million, dense float64.
        ``layers["counts"]``
            The counts, if they were read from ``X``.
        ``obs["library_size"]``
            The adjusted library sizes.
        ``uns["condo_normalisation"]``
            What `like` needs, which includes the counts of one sample. A correction keeps a copy.

    Examples
    --------
    >>> import anndata, numpy as np, condo_sc as cs
    >>> old, new = (anndata.AnnData(np.random.default_rng(n).poisson(50, (n, 100))) for n in (6, 1))
    >>> cs.pp.log_cpm(old)
    >>> cs.pp.log_cpm(new, like=old)
    """
    check_anndata(adata)
    if not (isinstance(min_count, Real) and min_count >= 0):
        raise ValueError(f"{option('min_count', min_count)} must be a number of reads, 0 or more.")
    if not (min_samples is None or (isinstance(min_samples, Integral) and 1 <= min_samples <= adata.n_obs)):
        raise ValueError(f"{option('min_samples', min_samples)} must be a whole number from 1 to {adata.n_obs:,}.")
    if adata.isbacked:
        raise ValueError("log_cpm replaces X, so the data must be in memory. Load them with adata.to_memory().")
    raw = resolve_input(layer, None, None).read(adata)
    counts = _read_counts(raw, adata.obs_names)
    if like is None:
        kept = expressed(counts, min_count, min_samples)
        if not kept.any():
            raise ValueError(f"No gene has {min_count:g} reads in enough samples. Lower {option('min_count')}.")
        sizes, record = _learn(counts, kept, adata)
    else:
        record = normalisation_of(like)
        if record.get("method") != "log_cpm":
            raise ValueError("like must be data that log_cpm has normalised, or a correction fitted on such data.")
        kept, reference = _shared_genes(adata.var_names, record)
        _check_reads(counts[:, kept], adata.obs_names)
        whole = np.sum(record["reference"], where=np.asarray(record["kept"], bool)) / reference.sum()
        sizes = counts[:, kept].sum(axis=1) * tmm_factors(counts[:, kept], reference) * whole / record["centre"]

    adata = adata.copy() if copy else adata
    adata._inplace_subset_var(kept)
    if layer is None:
        adata.layers["counts"] = adata.X
    adata.X = np.log2((counts[:, kept] / sizes[:, None] + record["prior"]) / (1 + 2 * record["prior"]) * 1e6)
    adata.obs["library_size"] = sizes
    adata.uns[NORMALISATION_KEY] = dict(record)
    inform(f"Kept {kept.sum():,} of {len(kept):,} genes, and took log2 counts per million.")
    return adata if copy else None


def normalisation_of(fitted: AnnData | Correction) -> Mapping[str, Any]:
    """How this package normalised some data, or those that a correction was fitted on; empty if it did not."""
    if isinstance(fitted, Correction):
        return fitted._notes.get("normalisation", {})
    return getattr(fitted, "uns", {}).get(NORMALISATION_KEY) or {}


def _read_counts(raw: Any, names: pd.Index) -> np.ndarray:
    advice = "It is for bulk samples: normalise cells with scanpy's normalize_total and log1p."
    if len(names) > _MOST_SAMPLES:
        raise ValueError(f"{either('log_cpm', '--log-cpm')} takes up to {_MOST_SAMPLES:,} samples. {advice}")
    require_memory(32 * np.prod(raw.shape, dtype=float), "Log counts per million, which are dense,", advice)
    counts = wrap(raw, 1).rows(np.arange(len(names)))
    if not np.isfinite(counts).all():
        raise ValueError(
            f"Counts cannot be missing or infinite, as some of {listing(names[~np.isfinite(counts).all(axis=1)], 3)} "
            "are. Write 0 for a gene without reads. Intensities need only their logarithm"
            f"{either('', ', from --log-intensities')}."
        )
    _check_reads(np.abs(counts), names)
    if counts.min() < 0 or (counts.max() < LARGEST_LOG and (counts % 1).any()):
        raise ValueError(
            f"Values from {counts.min():.3g} to {counts.max():.3g} look logged already. Pass raw counts, in X or as "
            f"{option('layer')}, or leave out {either('log_cpm', '--log-cpm')}."
        )
    return counts


def _check_reads(counts: np.ndarray, names: pd.Index) -> None:
    if not counts.size or (empty := ~counts.any(axis=1)).any():
        which = listing(names[empty] if counts.size else names)
        raise ValueError(f"The samples {which} have no reads in the genes that are kept. Remove them.")


def _learn(counts: np.ndarray, kept: np.ndarray, adata: AnnData) -> tuple[np.ndarray, Mapping[str, Any]]:
    counts, reference = counts[:, kept], np.zeros(len(kept))
    _check_reads(counts, adata.obs_names)
    reference[kept] = typical_sample(counts)
    factors = tmm_factors(counts, reference[kept])
    centre = float(np.exp(np.log(factors).mean()))
    sizes = counts.sum(axis=1) * factors / centre
    record = {"method": "log_cpm", "centre": centre, "prior": _PRIOR_COUNT / float(sizes.mean())}
    return sizes, record | {"genes": adata.var_names.to_numpy(object), "kept": kept, "reference": reference}


def _shared_genes(names: pd.Index, record: Mapping[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    """Which of `names` the earlier data kept, and the reference sample's counts of those."""
    genes, kept = pd.Index(list(record["genes"])), np.asarray(record["kept"], bool)
    reference = pd.Series(record["reference"], genes)[kept]
    if names.equals(genes):
        return kept, reference.to_numpy()
    shared = names.isin(reference.index)
    if len(repeated := names[shared & names.duplicated()].union(reference.index[reference.index.duplicated()])):
        raise ValueError(f"The genes {listing(repeated, 5)} are repeated. List all genes in their earlier order.")
    lacking = reference.index.difference(names, sort=False)
    if reference[names[shared]].sum() < _LEAST_SHARED * reference.sum():
        raise ValueError(
            f"The new samples lack {len(lacking):,} of the {len(reference):,} earlier genes ({listing(lacking, 3)}; "
            f"theirs begin {listing(names[:3])}). Count them with the same annotation, and pass all genes."
        )
    if len(lacking):
        warn(f"The new samples lack {len(lacking):,} of the earlier genes ({listing(lacking, 3)}).")
    return shared, reference[names[shared]].to_numpy()
