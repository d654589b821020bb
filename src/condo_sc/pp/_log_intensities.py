"""From the intensities of proteins or metabolites to the log scale on which batches are corrected."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import pandas as pd
from anndata import AnnData

from .._anndata.genes import match_genes, own_columns
from .._anndata.reader import Input
from .._anndata.slots import resolve_input
from .._utils.messages import either, inform, listing, option, warn
from .._values.values import Kind
from ._logs import Destination, Fitted, read_samples, recipe_like

_FEWEST_FEATURES = 20
_POLISH_STEPS = 3


def log_intensities(
    adata: AnnData,
    *,
    normalise: Literal["median", "quantile"] | None = "median",
    like: Fitted | None = None,
    layer: str | None = None,
    use: Any = None,
    key_added: str | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Turn intensities into normalised log2 values, in which a zero is a missing value.

    Both ways to normalise take most features to be alike in all samples, which a pull-down or a small targeted panel
    may not be. No feature is dropped, and nothing is imputed.

    Parameters
    ----------
    adata
        Intensities, such as MaxQuant's, with 0 or NaN where nothing was detected.
    normalise
        ``"median"`` takes from each sample the median of its differences from the average sample, which missing
        values do not bias. ``"quantile"`` gives all samples one distribution, as limma's ``normalizeQuantiles`` does,
        and suits samples that lack about equally many values. None only takes logarithms.
    like
        Data that this function has normalised, or a correction or reference that was made from such data. New samples
        are put on that scale, in the way that was used then, and each one's result does not depend on the others.
    layer, use
        Where to read the intensities instead of ``X``: a layer's name, or ``use="raw"``.
    key_added
        Write to this layer, and leave ``X`` alone.
    copy
        Return a new AnnData, and leave `adata` as it is.

    Returns
    -------
    AnnData or None
        The copy, if one was asked for.

        ``X``, or ``layers[key_added]``
            log2 intensities, dense float64.
        ``layers["intensities"]``
            The intensities, if they were in the ``X`` that is replaced.
        ``uns["condo_normalisation"]``
            What `like` needs, which includes the mean of the samples. A correction or reference keeps a copy.

    Examples
    --------
    >>> import anndata, numpy as np, condo_sc as cs
    >>> adata = anndata.AnnData(np.random.default_rng(0).lognormal(15, 2, (6, 100)))
    >>> cs.pp.log_intensities(adata)
    """
    source = Input.read(adata, resolve_input(layer, None, use), needs_genes=True)
    if normalise not in ("median", "quantile", None):
        raise ValueError(f"{option('normalise', normalise)} must be 'median', 'quantile' or None.")
    destination = Destination(source, key_added, "log_intensities", "intensities")
    values = _read_intensities(source)
    destination.check_room(values)
    logs = np.log2(np.where(values == 0, np.nan, values))

    recipe = _learn(logs, source.genes, normalise) if like is None else recipe_like(like, "log_intensities")
    if "reference" in recipe:
        logs = _normalised(logs, source, recipe)
    if (columns := own_columns(source)) is not None:
        logs = logs[:, columns]
    adata = adata.copy() if copy else adata
    destination.write(adata, logs, recipe, {})
    inform(f"Took log2, with {(values == 0).sum():,} zeros as missing values.")
    return adata if copy else None


def _read_intensities(source: Input) -> np.ndarray:
    values, call = read_samples(source, "log_intensities"), either("log_intensities", "--log-intensities")
    if source.stated.kind is Kind.LOGS:
        raise ValueError(f"The values in {str(source.slot)!r} have been logged already. Leave out {call}.")
    if (values < 0).any() or np.isinf(values).any():
        raise ValueError(f"Intensities cannot be negative or infinite. If these are logged already, leave out {call}.")
    if source.probe().values.kind is Kind.LOGS:
        warn(f"The values look logged already. If they are, leave out {call}.")
    return values


def _learn(logs: np.ndarray, genes: pd.Index, normalise: str | None) -> Mapping[str, Any]:
    """The average sample: its value of each feature that most samples have, or else its quantiles."""
    if normalise is None:
        return {"method": "log_intensities"}
    rows = logs[~np.isnan(logs).all(axis=1)]
    kept = (~np.isnan(rows)).sum(axis=0) >= max(len(rows) / 2, 1)
    if kept.sum() < _FEWEST_FEATURES:
        warn(
            f"Most samples have only {kept.sum()} features, which are few to tell a sample's loading from its biology. "
            f"To take only logarithms, pass {either('normalise=None', '--normalise none')}."
        )
    reference = np.zeros(len(genes))
    if normalise == "quantile":
        places = np.linspace(0, 1, len(genes))
        for ordered in (np.sort(row[~np.isnan(row)]) for row in rows):
            reference += np.interp(places, np.linspace(0, 1, len(ordered)), ordered) / len(rows)
        kept[:] = True
    elif kept.any():
        shared, offsets = pd.DataFrame(rows[:, kept]), pd.Series(0.0, range(len(rows)))
        for _ in range(_POLISH_STEPS):
            reference[kept] = shared.sub(offsets - offsets.mean(), axis=0).mean()
            offsets = (shared - reference[kept]).median(axis=1)
    recipe = {"method": "log_intensities", "normalise": normalise, "pooled": True}
    return recipe | {"genes": genes, "kept": kept, "reference": reference}


def _normalised(logs: np.ndarray, source: Input, recipe: Mapping[str, Any]) -> np.ndarray:
    genes, kept, reference = pd.Index(recipe["genes"]), np.array(recipe["kept"], bool), np.array(recipe["reference"])
    if recipe["normalise"] == "quantile":
        ranks = pd.DataFrame(logs).rank(axis=1).to_numpy() - 1
        places = ranks / np.maximum((~np.isnan(logs)).sum(axis=1, keepdims=True) - 1, 1)
        return np.where(np.isnan(logs), np.nan, np.interp(places, np.linspace(0, 1, len(reference)), reference))
    columns = np.flatnonzero(kept) if source.genes.equals(genes) else match_genes(source, genes[kept], "earlier data")
    offsets = pd.DataFrame(logs[:, columns[columns >= 0]] - reference[kept][columns >= 0]).median(axis=1).to_numpy()
    if (apart := np.isnan(offsets) & ~np.isnan(logs).all(axis=1)).any():
        raise ValueError(
            f"The samples {listing(source.adata.obs_names[apart])} have none of the features that most samples have, "
            f"so they cannot be normalised. Remove them, or pass {either('normalise=None', '--normalise none')}."
        )
    return logs - offsets[:, None]
