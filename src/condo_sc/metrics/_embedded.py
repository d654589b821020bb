"""A sample of cells, with their uncorrected values and their places in a stored embedding."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral

import numpy as np
import pandas as pd

from .._anndata.columns import column, read_confounders
from .._anndata.genes import marked_genes
from .._anndata.provenance import inferred
from .._anndata.reader import Input
from .._matrix import wrap
from .._states.components import Components, find_components
from .._stats.genes import variable_genes
from .._stats.sample import members, thin, thin_groups
from .._utils.messages import listing
from .._values.recognise import recognise
from .._values.values import AMOUNTS
from ._pair import Pair, Side
from ._sample import Sample

N_COMPONENTS = 30
FEWEST_SAMPLED = 100
_PROBED_CELLS = 100


@dataclass(frozen=True)
class Embedded:
    """The cells and the batches are in an order that their values alone decide."""

    index: np.ndarray
    """Positions in the AnnData."""
    batch: np.ndarray
    batch_codes: np.ndarray
    """(batches,) each one's code in the pair."""
    condition: np.ndarray
    values: np.ndarray
    """(cells, features) uncorrected."""
    genes: pd.Index | None
    """None if the values are an embedding too."""
    components: Components
    points: np.ndarray
    """(cells, axes) in the embedding."""


def read_embedded(pair: Pair, conditions: Sequence[str], max_cells: int | None) -> Embedded:
    assert pair.after is not None
    index = _choose(pair.after, pair.batches.codes, max_cells)
    if len(present := np.unique(pair.batches.codes[index])) < 2:
        found = listing(pair.batches.labels[code] for code in present)
        raise ValueError(f"The check compares batches, but {pair.batches.key!r} has only {found}. Name another column.")
    ascending, back = np.unique(index, return_inverse=True)
    if not np.isfinite(points := pair.after.sample(ascending)[back].dense()).all():
        raise ValueError(f"{str(pair.after.slot)!r} holds NaN. Leave out the cells that were not embedded.")
    sample = pair.before.sample(ascending)[back]
    columns = _informative(pair, sample)
    values, batch = sample.dense(columns).astype(np.float32), np.searchsorted(present, pair.batches.codes[index])
    components = find_components(wrap(values, None), batch, np.arange(len(columns)), N_COMPONENTS)
    if not components.points.shape[1]:
        raise ValueError(f"The cells of each batch are all alike in {sample.name!r}, so they have no clusters.")
    order, used = np.concatenate(components.members), components.projection.columns
    return Embedded(
        index[order],
        np.argsort(components.ranking)[batch[order]],
        present[components.ranking],
        read_conditions(pair, conditions)[index[order]],
        values[np.ix_(order, used)],
        None if sample.embedding else pair.before.features[columns[used]],
        components._replace(points=components.points[order]),
        points[order],
    )


def read_conditions(pair: Pair, keys: Sequence[str]) -> np.ndarray:
    """(all cells,) a number for each combination of values. Missing ones are a level of their own."""
    if not keys:
        return np.zeros(pair.adata.n_obs, int)
    table = read_confounders(pair.adata, keys, pair.batches.key)
    return table.groupby(list(table), observed=True, dropna=False).ngroup().to_numpy()


def unmatched_cells(pair: Pair) -> np.ndarray | None:
    """(all cells,) true for those with no counterpart; None unless states were found with the embedding."""
    assert pair.after is not None
    key = f"{str(pair.after.slot.key).removeprefix('X_')}_state"
    if pair.correction is None or inferred(pair.adata).get(key, {}).get("call") != "integrate":
        return None
    return column(pair.adata, "obs", key, "key").isna().to_numpy()


def _choose(embedding: Side, batch: np.ndarray, max_cells: int | None) -> np.ndarray:
    """Cells at even steps along the embedding, with the largest batches thinned first."""
    if max_cells is not None and (not isinstance(max_cells, Integral) or max_cells < FEWEST_SAMPLED):
        raise ValueError(
            f"max_cells must be a whole number of {FEWEST_SAMPLED} or more, or None for all cells, not {max_cells!r}."
        )
    order = np.lexsort([embedding.column(axis)[:, 0] for axis in (len(embedding.features) - 1, 0)])
    groups = [order[cells] for cells in members(batch[order]).values()]
    return np.concatenate(thin_groups(groups, max_cells or len(batch))) if groups else order[:0]


def _informative(pair: Pair, sample: Sample) -> np.ndarray:
    """The variable ones among the genes that were embedded, or else marked. Those with a NaN are left out."""
    source, names = Input.read(pair.before.adata, pair.before.slot), pair.before.features
    count, mean, squares = sample.spread()
    usable = count == len(sample)
    if not sample.embedding:
        values = recognise(sample[thin(np.arange(len(sample)), _PROBED_CELLS)].dense(), source.stated)
        if values.kind in AMOUNTS:
            raise ValueError(
                f"Clusters are found in log-normalised values, and those in {sample.name!r} are {values}. Name the "
                "values that the embedding was made from, as in before='layers.lognorm' or before='raw'."
            )
        correction = pair.correction
        embedded = correction.genes[correction._map.fitted_genes] if correction and not correction._embedding else []
        # Genes may have been renamed since, as from identifiers to symbols.
        if (known := names.isin(embedded)).sum() > min(len(names), len(embedded)) / 2:
            usable &= known
        elif (marked := marked_genes(source)) is not None:
            usable &= names.isin(source.genes[marked])
    if not len(columns := variable_genes(mean, np.where(usable, squares, 0))):
        raise ValueError(f"No column of {sample.name!r} varies and is free of NaN. Name other values in before.")
    return columns
