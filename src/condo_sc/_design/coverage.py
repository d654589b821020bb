"""Which strata each batch covers, and with how many cells."""

import numpy as np

from .._matrix.threads import spans
from .._stats.regress import basis_of
from .strata import Strata


def cover_strata(strata: Strata, sizes: np.ndarray, *, additive: bool, by_level: bool) -> tuple[np.ndarray, np.ndarray]:
    """Smooth the (batches, strata) numbers of cells over similar strata.

    Returns the smoothed numbers, and where a batch's conditional mean can be estimated at all. With `by_level` that
    needs cells of the same categories: of the same combination or, if `additive`, of combinations that add up to it.
    """
    known = _estimable(strata, sizes, additive) if by_level else np.ones(sizes.shape, bool)
    inside = known & _within_range(strata, sizes)
    own, everyone = np.empty(sizes.shape), np.empty(sizes.shape)
    totals = sizes.sum(axis=0)
    reachable = totals * inside
    for span in spans(len(strata), 512):
        similarity = _similarity(strata, span, sizes, additive)
        own[:, span], everyone[:, span] = sizes @ similarity, reachable @ similarity
    # A batch's share of the cells near a stratum, times the cells that are in it.
    return np.divide(own, everyone, out=np.zeros(sizes.shape), where=inside & (everyone > 0)) * totals, known


def _bandwidth(strata: Strata, sizes: np.ndarray) -> float:
    """Scott's rule, widened with the dimension as distances are, and never finer than the strata."""
    n_axes = strata.position.shape[1]
    scott = sizes.sum(axis=1).mean() ** (-1 / (n_axes + 4))
    spacing = 1.5 * len(np.unique(strata.position, axis=0)) ** (-1 / n_axes)
    return max(scott, min(spacing, 1.0)) * n_axes**0.5


def _similarity(strata: Strata, span: slice, sizes: np.ndarray, additive: bool) -> np.ndarray:
    if strata.gram is not None:
        return np.maximum(strata.gram[:, span], 0)
    if additive:
        similarity = 0.5 ** (strata.codes[:, None] != strata.codes[span]).sum(axis=2)
    else:
        similarity = (strata.level[:, None] == strata.level[span]).astype(float)
    if strata.position.size:
        from scipy.spatial.distance import cdist

        squares = cdist(strata.position, strata.position[span], "sqeuclidean")
        similarity *= np.exp(-0.5 * np.minimum(squares / _bandwidth(strata, sizes) ** 2, 100))
    return similarity


def _within_range(strata: Strata, sizes: np.ndarray) -> np.ndarray:
    inside = np.ones(sizes.shape, bool)
    position = strata.position
    if position.size and strata.gram is None:
        for row, cells in zip(inside, sizes, strict=True):
            low, high = position[cells > 0].min(axis=0), position[cells > 0].max(axis=0)
            # With many axes most points fall outside a batch's box by chance, so it is widened by a few spacings.
            margin = (high - low) * 2 * np.log(position.shape[1]) / cells.sum() + 1e-9
            row[:] = ((low - margin <= position) & (position <= high + margin)).all(axis=1)
    return inside


def _estimable(strata: Strata, sizes: np.ndarray, additive: bool) -> np.ndarray:
    if not additive:
        return np.array([np.isin(strata.level, strata.level[present]) for present in sizes > 0])
    effects = strata.effects(additive=True)
    bases = (basis_of(effects[own].T) for own in sizes > 0)
    return np.array([np.abs(effects - effects @ basis @ basis.T).max(axis=1) < 1e-6 for basis in bases])
