"""The local map: the location-scale map of all cells, and then what each state asks beyond it."""

from typing import Any

import numpy as np

from ..._maps.base import Status
from ..._maps.lifting import Lifting
from ..._maps.local import BY_SOURCE_AND_GENE, BY_STATE, BY_STATE_AND_GENE, Local
from ..._maps.scale_shift import ScaleShift
from ..._matrix.threads import run, serial_blas
from ..._states.known import KnownStates, fit_known
from ..._utils.memory import require_memory
from ..._utils.messages import listing, option, warn
from ..hurdle import StateSums
from ..location_scale.detection import Detected, Lift
from ..location_scale.fit import ceiling_of, fit_location_scale
from ..location_scale.presence import Presence
from ..states import FEWEST_CELLS, States, find_states, gather, match, name_state
from ..study import Study
from .compare import Comparison, Consensus, Shared, compare
from .solve import solve

_BYTES_PER_ENTRY = 200


def fit_local(study: Study) -> Local:
    design, n_genes, dtype = study.design, len(study.columns), study.matrix.form.dtype
    states = find_states(design)
    source = np.repeat(np.arange(len(states.own)), [len(own) for own in states.own])
    require_memory(
        len(source) * n_genes * _BYTES_PER_ENTRY,
        f"A local map, for {len(source):,} combinations of batch and state by {n_genes:,} genes,",
        f"Use a coarser confounder, or select fewer genes with {option('genes')}.",
    )
    shared = fit_location_scale(study, unseen=1.0)  # It serves only the cells that are like no state.
    if bare := [batch for batch, own in zip(design.batches[1:], states.own, strict=True) if not len(own)]:
        warn(
            f"No confounder value has {FEWEST_CELLS} cells in batch {listing(bare)}, so there are no states to tell "
            f"apart and it gets one map, as with {option('transform_type', 'location-scale')}."
        )
    by_state = (*BY_STATE_AND_GENE, "lift_share", "lift_width") if study.lifts_zeros else BY_STATE_AND_GENE
    blank: dict[str, Any] = {name: np.zeros((len(source), n_genes), dtype) for name in by_state}
    blank |= {name: np.zeros(shared.scale.shape, dtype) for name in BY_SOURCE_AND_GENE}
    blank |= {name: np.zeros(len(source)) for name in BY_STATE}
    result = Local(
        shared=shared,
        source=source,
        names=np.array([name_state(design, states, state) for own in states.own for state in own], dtype=str),
        ceiling=min(ceiling_of(study), float(np.finfo(float).max)),
        **blank,
    )
    if len(source):
        with serial_blas():
            _fill(result, study, states)
    return result


def _fill(result: Local, study: Study, states: States) -> None:
    n_jobs, shared = study.options.n_jobs, result.shared
    sources = np.unique(result.source).tolist()
    measured = Presence.of(study.design, study.summaries, bool(study.options.shrink)).measured
    # A scale and a shift can do nothing for a gene that a source never detects, but a lift can.
    silent = study.lifts_zeros & measured[0] & ~np.array([one.present for one in study.summaries[1:]])
    corrected = ((shared.status <= Status.SHIFT_ONLY) & (shared.scale > 0)) | silent
    sides = {i: gather(study, states, i + 1, states.own[i], measured[i + 1] | silent[i]) for i in sources}
    known = [_known(study, states, i, side) for i, side in sides.items()]
    for i, recognition in zip(sources, fit_known(study.matrix, study.columns, known), strict=True):
        for name, values in recognition._asdict().items():
            getattr(result, name)[i if name in BY_SOURCE_AND_GENE else result.source == i] = values
    matched = match(study, states) if study.design.strata.position.size else None

    def against_target(i: int) -> Comparison:
        own = sides[i]._replace(seen=sides[i].seen * corrected[i], detected=sides[i].detected * corrected[i])
        target = gather(study, states, 0, states.own[i], measured[0])
        return compare(own, target, _shared(study, shared, i), matched[i] if matched else None)

    comparisons = dict(zip(sources, run(against_target, sources, n_jobs, "Comparing states"), strict=True))
    consensus = Consensus(list(comparisons.values()), [states.own[i] for i in sources])
    detected = Detected(study, states, measured[0]) if study.lifts_zeros else None

    def finish(i: int) -> None:
        comparison, rows = consensus.join(comparisons[i], states.own[i]), result.source == i
        shift, lift = solve(comparison, detected, result.ceiling)
        shared.status[i, silent[i] & lift.share.any(axis=0) & (shared.status[i] > Status.SHIFT_ONLY)] = (
            Status.SHIFT_ONLY
        )
        changed = corrected[i] & (shared.status[i] <= Status.SHIFT_ONLY)
        result.scale[rows] = changed * (comparison.scale - shared.scale[i])
        result.shift[rows], result.lift[rows] = changed * (shift - shared.shift[i]), changed * lift.mean
        if detected:
            result.lift_share[rows], result.lift_width[rows] = changed * lift.share, changed * lift.width

    run(finish, sources, n_jobs, "Solving states")


def _known(study: Study, states: States, source: int, side: StateSums) -> KnownStates:
    design = study.design
    cells = np.flatnonzero((design.cell_batch == source + 1) & (design.cell_stratum >= 0))
    state, values = states.of_stratum[design.cell_stratum[cells]], side.observed
    return KnownStates([cells[state == one] for one in states.own[source]], side.seen, values.average, values.variance)


def _shared(study: Study, mapping: ScaleShift, source: int) -> Shared:
    lift = Lift.none(mapping.scale.shape[1])
    if isinstance(mapping, Lifting):
        lift = Lift(mapping.lift_share[source], mapping.lift[source], mapping.lift_width[source])
    return Shared(
        np.where(mapping.scale[source] > 0, mapping.scale[source], 1),
        mapping.shift[source],
        lift,
        scalable=mapping.status[source] == Status.CORRECTED,
        moves_zeros=not mapping.keep_zeros,
        floor=mapping.nonnegative,
        signed=study.summaries[0].moments.negative,
        shrink=bool(study.options.shrink),
        n_jobs=study.options.n_jobs if len(mapping.scale) == 1 else 1,
    )
