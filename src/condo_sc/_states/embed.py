"""From the fitted model to the embedding, and to the map that gives it."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from .._maps.placement import CELLS_AT_ONCE, Placement
from .._maps.projection import Projection
from .._matrix.threads import run, serial_blas, spans
from .._stats.gaussians import nearness
from .._stats.regress import means_by
from .._stats.sample import members
from .._summary.summary import FEWEST_STORED
from .clusters import whitener
from .components import Components
from .conditions import kept_effects
from .match import Matching
from .moves import Pieces, Posterior

# A batch's few cells in a state may be strays from the next one. With this many, they count for half.
_STRAYS = 8
# Partway to round states: a direction in which cells of one kind differ widely, such as depth, counts for less.
_RIDGE = 0.5
# A component is weighted by this power of the share of its variance that lies between states, and no less than that.
_SIGNAL_POWER, _LEAST_SIGNAL = 0.25, 0.02
# A batch's spread is pulled towards that of all by this many cells, and its shape to round by that many for each axis.
_SPREAD_PRIOR, _SHAPE_PRIOR = 10, 2


class Embedding(NamedTuple):
    map: Placement
    points: np.ndarray


@serial_blas()
def embed(
    components: Components,
    matching: Matching,
    batch: np.ndarray,
    design: np.ndarray | None,
    n_comps: int,
    strength: float,
    n_jobs: int | None,
) -> Embedding:
    """`batch` is that of each part of the model, and `design` has the parts' conditions, if any are to be kept."""
    cells, model = matching.cells, matching.model
    points, counts = components.points[matching.sample].astype(float), model.pieces.counts
    states, moves, scale = _on_all_axes(points, matching, strength)
    targets = np.broadcast_to(states, moves.shape)
    if design is not None:
        # A move is known as well as its neighbours' cells allow.
        precision = model.pieces._replace(counts=counts @ nearness(model.states)).precision
        kept = kept_effects(moves, precision, batch, design)
        # All parts of a batch move alike, so whatever differs between them stays.
        technical = means_by(batch, ((moves - kept) * precision[:, :, None]).reshape(len(batch), -1))
        technical = technical.reshape(-1, *states.shape) / means_by(batch, precision)[:, :, None]
        if not strength:
            technical[:] = technical.mean(axis=1, keepdims=True)
        targets, moves = states + moves - technical[batch], technical[batch]
    targets, moves = (table @ np.linalg.inv(scale) for table in (targets, moves))

    points -= cells.blend(model.shares, moves)
    residuals = points - targets[cells.batch, model.shares.argmax(axis=1)]
    axes = _principal(points)[1][:, :n_comps]
    narrowing = _narrowing(residuals @ axes, batch[cells.batch], min(strength, 1))
    weighting = _weighting(points @ axes, residuals @ axes)
    targets, moves = targets @ axes, moves @ axes
    offsets = (targets - (targets + moves) @ narrowing[batch]) @ weighting

    reach = np.c_[np.eye(len(axes), len(matching.metric)) @ matching.metric, axes]
    # The centre of a smaller state would give its cells away.
    genes, sizes = components.projection, counts.sum(axis=0).round()
    stored = sizes >= min(FEWEST_STORED, sizes.max())
    mapping = Placement(
        Projection.onto(genes.columns, genes.centre, genes.loadings @ reach),
        batch,
        (model.states + model.moves)[:, stored].astype(np.float32),
        model.log_weights[:, stored].astype(np.float32),
        offsets[:, stored].astype(np.float32),
        means_by(batch, model.pieces.variance, cells.sizes),
        narrowing @ weighting,
    )
    return Embedding(mapping, _place(mapping, components, reach, n_jobs))


def _on_all_axes(points: np.ndarray, matching: Matching, strength: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The states and moves with the cells held in their states, and the matrix that takes `points` to their units."""
    cells, model, matched = matching.cells, matching.model, len(matching.metric)
    means = means_by(cells.batch, points[:, matched:])
    # An axis between batches may have no variation within them.
    deviations = np.sqrt((points[:, matched:] - means[cells.batch]).var(axis=0) + 1e-6 * points.var(axis=0).mean())
    rest = cells.pieces(model.shares, model.pieces.variance, points[:, matched:] / deviations)
    counts = np.square(model.pieces.counts) / (model.pieces.counts + _STRAYS)
    pieces = Pieces(counts, np.dstack([model.pieces.means, rest.means]), model.pieces.variance)
    found = Posterior(pieces, model.prior.times([1, strength**2]), model.states)
    return found.states, found.moves, block_diag(matching.metric, np.diag(1 / deviations))


def _narrowing(residuals: np.ndarray, batch: np.ndarray, power: float) -> np.ndarray:
    """(batches, axes, axes) narrows a batch's states where they are wider than is usual. It never widens noise."""
    width, whiten = residuals.shape[1], whitener(_covariance(residuals), 1e-3)
    shapes = []
    for cells in members(batch).values():
        scatter = (own := residuals[cells] @ whiten).T @ own
        spread = (np.trace(scatter) / width + _SPREAD_PRIOR) / (len(own) + _SPREAD_PRIOR)
        prior = _SHAPE_PRIOR * width
        shapes.append((scatter + prior * spread * np.eye(width)) / (len(own) + prior))
    variances, axes = np.linalg.eigh(shapes)
    factors = np.maximum(variances, 1) ** (-power / 2)
    return whiten @ (axes * factors[:, None]) @ axes.swapaxes(1, 2) @ np.linalg.inv(whiten)


def _weighting(points: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """(axes, axes) to the final components, which are the same for all batches."""
    whiten = whitener(within := _covariance(residuals), _RIDGE)
    variances, axes = _principal(points @ whiten)
    axes = whiten @ axes
    signal = 1 - (axes * (within @ axes)).sum(axis=0) / variances
    return axes * np.maximum(signal, _LEAST_SIGNAL) ** _SIGNAL_POWER


def _principal(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The variances from the largest down, and their axes."""
    variances, axes = (part[..., ::-1] for part in np.linalg.eigh(_covariance(points - points.mean(axis=0))))
    return variances, axes * np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(len(axes))])


def _covariance(centred: np.ndarray) -> np.ndarray:
    """Never singular, even of cells that are all alike."""
    covariance = centred.T @ centred / len(centred)
    return covariance + (1e-9 * covariance.diagonal().mean() or 1.0) * np.eye(len(covariance))


def _place(mapping: Placement, components: Components, reach: np.ndarray, n_jobs: int | None) -> np.ndarray:
    batch = np.zeros(len(components.points), int)
    for cells, one in zip(components.members, mapping.batch, strict=True):
        batch[cells] = one
    placed = np.empty((len(batch), mapping.matrix.shape[-1]), np.float32)

    def work(cells: np.ndarray) -> None:
        placed[cells] = mapping.place(components.points[cells] @ reach, batch[cells[0]])

    tasks = [cells[span] for cells in members(batch).values() for span in spans(len(cells), CELLS_AT_ONCE)]
    run(work, tasks, n_jobs, "Embedding")
    return placed
