"""The local map: the location-scale map of all cells, and then what each state asks beyond it."""

import numpy as np

from ..._maps.base import Status
from ..._maps.local import BY_SOURCE_AND_GENE, BY_STATE, BY_STATE_AND_GENE, Local
from ..._maps.scale_shift import ScaleShift
from ..._matrix.threads import run, serial_blas
from ..._utils.memory import require_memory
from ..._utils.messages import inform, listing, logger, option, warn
from ..location_scale.fit import ceiling_of, fit_location_scale
from ..location_scale.presence import measured_genes
from ..study import Study
from .classify import learn_states
from .compare import Comparison, Consensus, Shared, compare
from .solve import STRAY, solve
from .states import FEWEST_CELLS, States, find_states, gather, match, name_state

_BYTES_PER_ENTRY = 200
# Without confounders the one state holds every type, so only a gene that nearly all cells detect may be lifted.
_EVERY_TYPE = 0.9


def fit_local(study: Study) -> Local:
    design, n_genes, dtype = study.design, len(study.columns), study.matrix.form.dtype
    signed = study.summaries[0].moments.negative
    lifts = study.requested.keep_zeros is None and not signed
    states = find_states(design)
    source = np.repeat(np.arange(len(states.own)), [len(own) for own in states.own])
    require_memory(
        len(source) * n_genes * _BYTES_PER_ENTRY,
        f"A local map, for {len(source):,} combinations of batch and state by {n_genes:,} genes,",
        f"Use a coarser confounder, or select fewer genes with {option('genes')}.",
    )
    shared = fit_location_scale(study, lifts=lifts)
    if bare := [batch for batch, own in zip(design.batches[1:], states.own, strict=True) if not len(own)]:
        warn(
            f"No confounder value has {FEWEST_CELLS} cells in batch {listing(bare)}, so there are no states to tell "
            f"apart and it gets one map, as with {option('transform_type', 'location-scale')}."
        )
    result = Local(
        shared=shared,
        source=source,
        names=np.array([name_state(design, states, state) for own in states.own for state in own], dtype=str),
        ceiling=min(ceiling_of(study), float(np.finfo(float).max)),
        counts_all=n_genes < study.matrix.shape[1],
        **{name: np.zeros((len(source), n_genes), dtype) for name in BY_STATE_AND_GENE},
        **{name: np.zeros(shared.scale.shape, dtype) for name in BY_SOURCE_AND_GENE},
        **{name: np.zeros(len(source)) for name in BY_STATE},
    )
    if len(source):
        with serial_blas():
            _fill(result, study, states, lifts)
    if lifts and (n_lifted := int(result.lift.any(axis=0).sum())):
        inform(f"Zeros are lifted in {n_lifted:,} genes, in the states where the target clearly detects them more.")
    return result


def _fill(result: Local, study: Study, states: States, lifts: bool) -> None:
    n_jobs, shared = study.options.n_jobs, result.shared
    sources = np.unique(result.source).tolist()
    measured = measured_genes(study.summaries, bool(study.options.shrink))
    # The shared map can do nothing for a gene that a source never detects, but a lift can.
    silent = lifts & measured[0] & ~np.array([one.present for one in study.summaries[1:]])
    corrected = (shared.status <= Status.SHIFT_ONLY) | silent
    sides = {i: gather(study, states, i + 1, states.own[i], measured[i + 1] | silent[i]) for i in sources}
    for i, recognition in learn_states(study, states, sides).items():
        for name, values in recognition._asdict().items():
            getattr(result, name)[i if name in BY_SOURCE_AND_GENE else result.source == i] = values
    matched = match(study, states) if study.design.strata.position.size else None

    def against_target(i: int) -> Comparison:
        own = sides[i]._replace(seen=sides[i].seen * corrected[i], detected=sides[i].detected * corrected[i])
        target = gather(study, states, 0, states.own[i], measured[0])
        return compare(own, target, _shared(study, shared, i), matched[i] if matched else None)

    comparisons = dict(zip(sources, run(against_target, sources, n_jobs, "Comparing states"), strict=True))
    consensus = Consensus(list(comparisons.values()), [states.own[i] for i in sources])
    # Values of the genes that are not corrected make room for lifted zeros too.
    n_own = sum(one.moments.nonzero.sum() + one.outside.nonzero.sum() for one in study.summaries)
    allowance = lifts * study.summaries[0].moments.n_nonzero / max(n_own, 1)
    expressed = _expressed(study, states, measured[0])

    def finish(i: int) -> None:
        comparison, rows = consensus.join(comparisons[i], states.own[i]), result.source == i
        shift, lift = solve(comparison, expressed, allowance)
        silent[i] &= lift.any(axis=0) & (shared.status[i] > Status.SHIFT_ONLY)
        shared.status[i, silent[i]] = Status.SHIFT_ONLY
        changed = shared.status[i] <= Status.SHIFT_ONLY
        result.scale[rows] = changed * (comparison.scale - shared.scale[i])
        result.shift[rows], result.lift[rows] = changed * (shift - shared.shift[i]), changed * lift

    run(finish, sources, n_jobs, "Solving states")
    if (filled := (silent & ~measured[1:])[sources]).any():
        # Zeros cannot tell a gene that is off from one that was not measured, so this shows at the default log level.
        logger.warning(
            f"Zeros are lifted in {filled.any(axis=0).sum():,} of the genes that batch "
            f"{listing(np.array(study.design.batches[1:])[sources][filled.any(axis=1)])} never detects. If they were "
            f"not measured there, as after an outer join, leave them out with {option('genes')}."
        )


def _expressed(study: Study, states: States, measured: np.ndarray) -> np.ndarray:
    """(genes,) the rate of detection above which a state of the target counts as expressing a gene."""
    if not study.design.confounders.shape[1]:
        return np.full(len(measured), _EVERY_TYPE)
    target = gather(study, states, 0, np.flatnonzero(states.sizes[0]), measured)
    return STRAY * (target.detected / (target.seen + FEWEST_CELLS)).max(axis=0)


def _shared(study: Study, mapping: ScaleShift, source: int) -> Shared:
    return Shared(
        mapping.scale[source],
        mapping.shift[source],
        scalable=mapping.status[source] == Status.CORRECTED,
        moves_zeros=not mapping.keep_zeros,
        floor=mapping.nonnegative,
        signed=study.summaries[0].moments.negative,
        shrink=bool(study.options.shrink),
    )
