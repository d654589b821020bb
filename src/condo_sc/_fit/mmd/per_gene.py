"""Minimising each gene's MMD over its scale and shift, by Newton's method under the bandwidth of equation 20."""

from functools import partial
from typing import NamedTuple

import numpy as np

from ..._matrix.threads import kernel
from .pairs import Link, Pairs

MAX_STEPS = 200
# Steps are measured by how far they move a typical cell, in bandwidths.
_TOLERANCE = 1e-3
_LONGEST_STEP = 0.5
# The scale stays within this factor of its start, and the mean within this many of the first bandwidths.
_FARTHEST, _REACH = 10.0, 3.0
# A gene with fewer pairs of values than this keeps its start.
_FEWEST_PAIRS = 10
# A pull towards the start, worth a fraction of one cell, settles a loss that is flat.
_RIDGE = 0.05


class Refinement(NamedTuple):
    """A value ``y`` under the starting map becomes ``pivot + stretch * (y - pivot) + move``; all are (genes,)."""

    stretch: np.ndarray
    move: np.ndarray
    pivot: np.ndarray
    chi_square: np.ndarray
    """The squared length of the change, over what sampling noise would give."""
    stuck: np.ndarray
    """One where the solver did not converge."""

    @classmethod
    def nothing(cls, n_sources: int, n_genes: int) -> np.ndarray:
        """A (sources, fields, genes) table that changes nothing."""
        table = np.zeros((n_sources, len(cls._fields), n_genes))
        table[:, 0] = 1
        return table


@partial(kernel, allocates=True)
def refine(values: np.ndarray, genes: np.ndarray, link: Link, out: Refinement) -> None:
    """`values` are (genes, cells) under the starting map, and NaN where a cell is not to be compared."""
    across, within = np.empty((len(link.across.weight), 3)), np.empty((len(link.within.weight), 3))
    for gene in genes:
        n_across, share = _gather(values[gene], link.across, across)
        n_within, _ = _gather(values[gene], link.within, within)
        if n_across < min(_FEWEST_PAIRS, len(across)) or n_within < min(_FEWEST_PAIRS, len(within)):
            continue
        pivot = np.sum(across[:n_across, 0] * across[:n_across, 1])
        across[:n_across, 1:] -= pivot
        noise = max(link.noise / np.sqrt(share), 1 / n_across)
        stretch, move, length, converged = _descend(across[:n_across], within[:n_within], noise)
        out.stretch[gene], out.move[gene], out.pivot[gene] = stretch, move, pivot
        out.chi_square[gene], out.stuck[gene] = length**2 / noise, not converged


@partial(kernel, allocates=True)
def _gather(values: np.ndarray, pairs: Pairs, rows: np.ndarray) -> tuple[int, float]:
    """Fill a row (weight, first value, second value) for each pair that has both; their number and their share."""
    n = 0
    for k, weight in enumerate(pairs.weight):
        rows[n, 0], rows[n, 1], rows[n, 2] = weight, values[pairs.first[k]], values[pairs.second[k]]
        n += not np.isnan(rows[n, 1] + rows[n, 2])
    share = rows[:n, 0].sum() / pairs.weight.sum()
    rows[:n, 0] /= share
    return n, share


@kernel
def _bandwidth(across: np.ndarray, stretch: float, move: float) -> float:
    """Equation 20."""
    squares = 0.0
    for k in range(len(across)):
        squares += across[k, 0] * (stretch * across[k, 1] + move - across[k, 2]) ** 2
    return np.sqrt(squares)


@partial(kernel, allocates=True)
def _descend(across: np.ndarray, within: np.ndarray, noise: float) -> tuple[float, float, float, bool]:
    """The stretch, the move, the length of the two in bandwidths, and whether they settled."""
    spread, reach = np.sqrt(np.sum(across[:, 0] * across[:, 1] ** 2)), _REACH * _bandwidth(across, 1.0, 0.0)
    stretch, move, length, limit, last_u, last_v = 1.0, 0.0, 0.0, _LONGEST_STEP, 0.0, 0.0
    ridge = _RIDGE * noise
    for _ in range(MAX_STEPS):
        width = _bandwidth(across, stretch, move)
        if not (width > 1e-9 * spread and spread > 1e-6 * width):  # A perfect match, or a single value.
            return stretch, move, length, True
        u, v = (stretch - 1) * spread / width, move / width
        length = np.hypot(u, v)
        du, dv, uu, uv, vv = _derivatives(across, within, stretch, move, 1 / width, 1 / spread)
        step_u, step_v = _newton(du + ridge * u, dv + ridge * v, uu + ridge, uv, vv + ridge)
        if step_u * last_u + step_v * last_v < 0:
            limit /= 2
        factor = min(1.0, limit / (np.hypot(step_u, step_v) + 1e-300))
        stretched = min(max(stretch + factor * step_u * width / spread, stretch / 2, 1 / _FARTHEST), _FARTHEST)
        moved = min(max(move + factor * step_v * width, -reach), reach)
        last_u, last_v = (stretched - stretch) * spread / width, (moved - move) / width
        stretch, move = stretched, moved
        if np.hypot(last_u, last_v) < _TOLERANCE:
            return stretch, move, length, True
    return stretch, move, length, False


@kernel
def _derivatives(
    across: np.ndarray, within: np.ndarray, stretch: float, move: float, per_width: float, per_spread: float
) -> tuple[float, float, float, float, float]:
    """The gradient and the Hessian of equation 18 under a Gaussian kernel, by the stretch (u) and the move (v)."""
    du = dv = uu = uv = vv = 0.0
    for k in range(len(across)):
        gap, x = (stretch * across[k, 1] + move - across[k, 2]) * per_width, across[k, 1] * per_spread
        value = -2 * across[k, 0] * np.exp(-0.5 * gap * gap)
        slope, bend = -value * gap, value * (gap * gap - 1)
        du, dv = du + slope * x, dv + slope
        uu, uv, vv = uu + bend * x * x, uv + bend * x, vv + bend
    for k in range(len(within)):
        apart = within[k, 1] - within[k, 2]
        gap, x = stretch * apart * per_width, apart * per_spread
        value = within[k, 0] * np.exp(-0.5 * gap * gap)
        du, uu = du - value * gap * x, uu + value * (gap * gap - 1) * x * x
    return du, dv, uu, uv, vv


@kernel
def _newton(du: float, dv: float, uu: float, uv: float, vv: float) -> tuple[float, float]:
    """Newton's step with the curvatures made positive, so that it leads downhill where the loss is concave."""
    angle = np.arctan2(2 * uv, uu - vv) / 2
    cos, sin = np.cos(angle), np.sin(angle)
    middle, radius = (uu + vv) / 2, np.hypot((uu - vv) / 2, uv)
    first = -(cos * du + sin * dv) / (abs(middle + radius) + 1e-12)
    second = -(cos * dv - sin * du) / (abs(middle - radius) + 1e-12)
    return cos * first - sin * second, sin * first + cos * second
