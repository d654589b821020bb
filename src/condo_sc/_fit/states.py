"""Cell states: the combinations of categories, cut along continuous confounders, and what each batch shows in them."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._design.design import Design
from .._matrix.threads import run, spans
from .._models.conditional import observe
from .._stats.trend import TINY
from .hurdle import StateSums
from .study import Study

MAX_STATES = 100
"""Of one source. Cells of its smaller states still inform the shared map."""
FEWEST_CELLS = 3
# Continuous confounders are cut this many times at most, while each part keeps this many cells for each batch.
_CUTS, _CELLS_PER_PART = 7, 20
_GENES_PER_TASK = 500


@dataclass(frozen=True)
class States:
    of_stratum: np.ndarray
    """(strata,)."""
    own: list[np.ndarray]
    """For each source, the states in which it has enough cells to be recognised, ascending."""
    sizes: np.ndarray
    """(batches, states) numbers of cells."""


def find_states(design: Design) -> States:
    state, position, totals = design.strata.level.copy(), design.strata.position, design.sizes.sum(axis=0)
    for _ in range(_CUTS if position.size else 0):
        for candidate in np.argsort(-np.bincount(state, totals), kind="stable")[: 2 * _CUTS]:
            strata = np.flatnonzero(state == candidate)
            upper = _upper_half(position[strata], totals[strata])
            if min(totals[strata[upper]].sum(), totals[strata[~upper]].sum()) >= _CELLS_PER_PART * len(design.batches):
                state[strata[upper]] = state.max() + 1
                break
    if position.size:  # In the order of the confounders' values, for people to read.
        first = np.unique(state, return_index=True)[1]
        state = np.argsort(np.argsort(first))[state]
    sizes = np.array([np.bincount(state, row) for row in design.sizes])
    largest = np.argsort(-sizes[1:], axis=1, kind="stable")[:, :MAX_STATES]
    return States(
        state, [np.sort(ks[row[ks] >= FEWEST_CELLS]) for ks, row in zip(largest, sizes[1:], strict=True)], sizes
    )


def _upper_half(position: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    axis = position[:, np.ptp(position, axis=0).argmax()]
    values, place = np.unique(axis, return_inverse=True)
    return axis > values[np.abs(np.cumsum(np.bincount(place, sizes)) - sizes.sum() / 2).argmin()]


def name_state(design: Design, states: States, state: int) -> str:
    values = design.strata.values[states.of_stratum == state]
    parts = [
        f"{name} {column.min():.4g} to {column.max():.4g}" if name in design.strata.continuous else str(column.iloc[0])
        for name, column in values.items()
    ]
    return ", ".join(parts) or "all"


def gather(
    study: Study, states: States, batch: int, wanted: np.ndarray, measured: np.ndarray, genes: np.ndarray | None = None
) -> StateSums:
    """What a batch shows in some ascending states. It has seen nothing of the genes that are not `measured`."""
    moments, state = study.summaries[batch].moments, states.of_stratum[study.design.sizes[batch] > 0]
    row = np.where(np.isin(state, wanted), np.searchsorted(wanted, state), len(wanted))
    table = (moments if genes is None else moments.take(genes)).merged(row, len(wanted) + 1)[: len(wanted)]
    seen = (states.sizes[batch, wanted, None] - table.missing) * measured
    return StateSums(seen, table.nonzero.astype(float), table.mean, table.m2)


class Modelled(NamedTuple):
    """(states, genes) one side of a comparison, as the conditional model sees it."""

    mean: np.ndarray
    """At the same confounder values as the other side."""
    cells: np.ndarray
    """The number behind that mean."""
    residual: np.ndarray
    """The variance of the side's values about the model."""


Matched = tuple[Modelled, Modelled]
"""A source and the target."""


def match(study: Study, states: States) -> list[Matched]:
    """Compare each source with the target through the conditional model.

    Inside a state, two batches may still differ in a continuous confounder, so their plain means would not do.
    """
    design, n_genes = study.design, len(study.columns)
    models = study.options.family.build(design)
    members = [states.of_stratum == own[:, None] for own in states.own]
    priors = [inside * design.weights(batch, np.array([0])) for batch, inside in enumerate(members, 1)]
    results = [
        (Modelled(*tables[0]), Modelled(*tables[1])) for tables in (np.empty((2, 3, len(m), n_genes)) for m in members)
    ]

    def work(genes: slice) -> None:
        target = models[0](observe(study.summaries[0], genes))
        for batch, (inside, prior, result) in enumerate(zip(members, priors, results, strict=True), 1):
            source = models[batch](observe(study.summaries[batch], genes))
            for fitted, model, side in zip((source, target), (models[batch], models[0]), result, strict=True):
                own, weight = inside[:, model.strata], prior[:, model.strata] / (prior.sum(axis=1)[:, None] + TINY)
                error = weight**2 @ (1 / np.maximum(fitted.cells, TINY))
                side.mean[:, genes] = weight @ fitted.mean
                side.cells[:, genes] = np.where((error > 0) & (error < 1), 1 / (error + TINY), 0)
                side.residual[:, genes] = own @ fitted.residual / np.maximum(own @ fitted.dof, 1)

    run(work, spans(n_genes, _GENES_PER_TASK), study.options.n_jobs, "Matching states")
    return results
