"""Whether the labels tell the samples apart better than shuffled labels do: a permutation test.

If a label says nothing of the values, the samples of a block are exchangeable, where a block is a batch within one
fold. One map corrects a whole block and has seen none of its labels, so neither a batch effect that is left nor one
that the fit made up can pass for biology.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.utils.extmath import randomized_svd

from .._design.strata import is_continuous
from .._stats.regress import basis_of, indicators
from .._stats.sample import members, subsample
from ..metrics._cells import Cells
from ..metrics._sample import Sample

N_SHUFFLES = 999
CONFIRMED, SUGGESTED = 0.01, 0.05
"""The customary levels of a test. The stricter one lets one study in 100 pass with shuffled labels."""
# These bound the work. The test holds its level whatever they are.
_CELLS, _GENES, _COMPONENTS = 2000, 2000, 30

Part = tuple[Cells, Sample]


class Separation(NamedTuple):
    """How well one confounder tells the samples of a batch apart: Pillai's trace, scaled from 0 to 1."""

    key: str
    found: float
    shuffled: float
    """The mean over the shuffles."""
    p: float
    least_p: float
    """What the best of all labellings would get. Few samples can be shuffled in few ways."""

    @property
    def confirmed(self) -> bool:
        return self.p <= CONFIRMED

    @property
    def too_few(self) -> bool:
        return self.least_p > CONFIRMED


def separations(
    parts: Sequence[Part], labels: pd.DataFrame, together: bool, rng: np.random.Generator
) -> list[Separation]:
    """Test each column of `labels` that varies within a batch. It has a row for every cell of the data.

    The `parts` are the folds. They are analysed `together` if their values can be compared, and else one by one.
    """
    parts = [_thinned(*part, _CELLS // len(parts), rng) for part in parts]
    spaces = [_components(some) for some in ([parts] if together else [[part] for part in parts])]
    index, batch = np.hstack([(cells.index, cells.batch) for cells, _ in parts])
    varying = labels.iloc[index].groupby(batch).nunique().max() > 1
    return [_test(labels[key], spaces, rng) for key in labels if varying[key]]


class _Space(NamedTuple):
    cells: np.ndarray
    block: np.ndarray
    axes: np.ndarray
    """(cells, components) orthonormal, and centred in each block."""


def _thinned(cells: Cells, values: Sample, most: int, rng: np.random.Generator) -> Part:
    own = subsample(cells.groups, max(most, 2), rng)
    return cells[own], values[own]


def _components(parts: Sequence[Part]) -> _Space:
    """The leading components of the variation within blocks, which are found without the labels."""
    index = np.concatenate([cells.index for cells, _ in parts])
    block = pd.factorize(np.concatenate([cells.batch * len(parts) + i for i, (cells, _) in enumerate(parts)]))[0]
    genes = np.argsort(-sum(values.spread().squares for _, values in parts), kind="stable")[:_GENES]
    table = _centred(np.vstack([values.dense(genes) for _, values in parts]), block)
    lengths = np.linalg.norm(table, axis=0)
    table /= np.where(lengths > 0, lengths, 1)
    # As many components as degrees of freedom would fit any labelling whole.
    n = int(np.clip((len(block) - block.max() - 1) // 3, 1, min(_COMPONENTS, len(genes))))
    axes, sizes, _ = randomized_svd(table, n, random_state=0)
    return _Space(index, block, axes[:, sizes > 1e-6])


def _centred(table: np.ndarray, block: np.ndarray) -> np.ndarray:
    """Less each block's mean, which a missing value takes."""
    frame = pd.DataFrame(table)
    return np.nan_to_num((frame - frame.groupby(block).transform("mean")).to_numpy())


def _test(column: pd.Series, spaces: Iterable[_Space], rng: np.random.Generator) -> Separation:
    traces, most = np.zeros(1 + N_SHUFFLES), 0
    for cells, block, axes in spaces:
        terms = basis_of(_centred(_terms(column.iloc[cells], is_continuous(column)), block))
        most += min(terms.shape[1], axes.shape[1])
        orders = np.tile(np.arange(len(block)), (1 + N_SHUFFLES, 1))
        for own in members(block).values():
            orders[1:, own] = rng.permuted(orders[1:, own], axis=1)
        traces += [np.square(terms.T @ axes[order]).sum() for order in orders]
    traces /= max(most, 1)
    p, least_p = (float(np.mean(traces >= bar - 1e-9)) for bar in (traces[0], traces.max()))
    return Separation(str(column.name), float(traces[0]), float(traces[1:].mean()), p, least_p)


def _terms(values: pd.Series, continuous: bool) -> np.ndarray:
    """(cells, terms) a column for each category, or a parabola in a number's rank."""
    if not continuous:
        return indicators(pd.factorize(values.astype(str))[0])
    rank = values.rank(pct=True).to_numpy(float) - 0.5
    return np.column_stack([rank, rank**2])
