"""Minimising each gene's MMD over its scale and shift, by Newton's method under the bandwidth of equation 20."""

from typing import NamedTuple

import numpy as np

from ..._blocks.threads import kernel
from .pairs import Link, Pairs

MAX_STEPS = 200
# Steps are measured by how far they move a typical cell, in bandwidths.
_TOLERANCE = 1e-3
_LONGEST_STEP = 0.5
# The scale stays within this factor of its start.
_FARTHEST = 10.0
# A pull towards the start, worth a fraction of one cell, settles a loss that is flat.
_RIDGE = 0.05


class Refinement(NamedTuple):
    """A value ``y`` under the starting map becomes ``pivot + stretch * (y - pivot) + move``; all are (genes,)."""

    stretch: np.ndarray
    move: np.ndarray
    pivot: np.ndarray
    surprise: np.ndarray
    """The squared length of the change, over what sampling noise would give."""
    stuck: np.ndarray
    """One where the solver did not converge."""

    @classmethod
    def nothing(cls, n_sources: int, n_genes: int) -> np.ndarray:
        """A (sources, fields, genes) table that changes nothing."""
        table = np.zeros((n_sources, len(cls._fields), n_genes))
        table[:, 0] = 1
        return table


@kernel
def refine(values: np.ndarray, moves: np.ndarray, genes: np.ndarray, link: Link, out: Refinement) -> None:
    """`values` are (genes, cells) under the starting map, and `moves` marks those that the map acts on."""
    terms = np.empty((len(link.across.weight) + len(link.within.weight), 4))
    for gene in genes:
        pivot, share = _centre(values[gene], moves[gene], link.across)
        if share > 0:
            n_across, n_terms = _gather(values[gene], moves[gene], pivot, link, terms)
            stretch, move, length, converged = _descend(terms[:n_terms], n_across, link.noise / share)
            out.stretch[gene], out.move[gene], out.pivot[gene] = stretch, move, pivot
            out.surprise[gene], out.stuck[gene] = length**2 * share / link.noise, not converged


@kernel
def _centre(values: np.ndarray, moves: np.ndarray, pairs: Pairs) -> tuple[float, float]:
    """The mean of the source's values that move, and their share of the pairs."""
    total = share = 0.0
    for k, i in enumerate(pairs.first):
        if moves[i] and not np.isnan(values[i] + values[pairs.second[k]]):
            total += pairs.weight[k] * values[i]
            share += pairs.weight[k]
    return total / share, share


@kernel
def _gather(values: np.ndarray, moves: np.ndarray, pivot: float, link: Link, terms: np.ndarray) -> tuple[int, int]:
    """Fill a row (weight, p, q, r) for each pair whose gap ``p * stretch + q * move + r`` can change."""
    n_across = n = 0
    for inner, pairs in enumerate((link.across, link.within)):
        seen = 0.0
        for k, i in enumerate(pairs.first):
            j = pairs.second[k]
            if np.isnan(values[i] + values[j]):
                continue
            seen += pairs.weight[k]
            own, other = 1.0 * moves[i], 1.0 * inner * moves[j]
            if own or other:
                terms[n, 0] = pairs.weight[k]
                terms[n, 1] = own * (values[i] - pivot) - other * (values[j] - pivot)
                terms[n, 2] = own - other
                terms[n, 3] = (own - other) * pivot - (1 - inner) * values[j]
                n += 1
        terms[n_across:n, 0] *= (1 if inner else -2) * pairs.weight.sum() / seen
        n_across = n_across if inner else n
    return n_across, n


@kernel
def _descend(terms: np.ndarray, n_across: int, noise: float) -> tuple[float, float, float, bool]:
    """The stretch, the move, the length of the two in bandwidths, and whether they settled."""
    mass = -terms[:n_across, 0].sum()
    spread = 0.0
    for k in range(n_across):
        spread -= terms[k, 0] * terms[k, 1] ** 2 / mass
    spread = np.sqrt(spread)
    stretch, move, length, limit, last_u, last_v = 1.0, 0.0, 0.0, _LONGEST_STEP, 0.0, 0.0
    ridge = _RIDGE * noise * mass
    for _ in range(MAX_STEPS):
        squares = 0.0
        for k in range(n_across):
            squares -= terms[k, 0] * (terms[k, 1] * stretch + move + terms[k, 3]) ** 2 / mass
        width = np.sqrt(squares)
        if not (width > 1e-9 * spread and spread > 1e-9 * width):  # A perfect match, or a single value.
            return stretch, move, length, True
        u, v = (stretch - 1) * spread / width, move / width
        length = np.hypot(u, v)
        du, dv, uu, uv, vv = _derivatives(terms, stretch, move, 1 / width, 1 / spread)
        step_u, step_v = _newton(du + ridge * u, dv + ridge * v, uu + ridge, uv, vv + ridge)
        if step_u * last_u + step_v * last_v < 0:
            limit /= 2
        factor = min(1.0, limit / (np.hypot(step_u, step_v) + 1e-300))
        wanted = stretch + factor * step_u * width / spread
        allowed = min(max(wanted, stretch / 2, 1 / _FARTHEST), _FARTHEST)
        last_u, last_v = (allowed - stretch) * spread / width, factor * step_v
        stretch, move = allowed, move + last_v * width
        if np.hypot(last_u, last_v) < _TOLERANCE:
            return stretch, move, length, True
    return stretch, move, length, False


@kernel
def _derivatives(
    terms: np.ndarray, stretch: float, move: float, per_width: float, per_spread: float
) -> tuple[float, float, float, float, float]:
    """The gradient and the Hessian of the loss, under a Gaussian kernel."""
    du = dv = uu = uv = vv = 0.0
    for k in range(len(terms)):
        gap = (terms[k, 1] * stretch + terms[k, 2] * move + terms[k, 3]) * per_width
        p, q, value = terms[k, 1] * per_spread, terms[k, 2], terms[k, 0] * np.exp(-0.5 * gap * gap)
        slope, bend = -value * gap, value * (gap * gap - 1)
        du, dv = du + slope * p, dv + slope * q
        uu, uv, vv = uu + bend * p * p, uv + bend * p * q, vv + bend * q * q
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
