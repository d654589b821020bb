"""The location-scale map by KL divergence, for all genes and sources."""

from dataclasses import replace

import numpy as np

from ..._design.design import Design
from ..._maps.base import Status
from ..._maps.lifting import Lifting
from ..._maps.scale_shift import ScaleShift
from ..._matrix.threads import run, serial_blas, spans
from ..._models.base import Model
from ..._models.conditional import Conditional, observe
from ..._stats.shrink import pooled_share
from ..._utils.messages import inform, listing, option, warn
from ..states import find_states
from ..study import Study
from .compare import N_FIELDS, Comparison, settle
from .detection import Detected, Lift, keys
from .gap import detection_gap
from .one_sided import settle_one_sided
from .parameters import Bounds, solve
from .pooling import Linker
from .presence import Presence
from .sums import Settings

_ENTRIES_PER_BATCH, _ENTRIES = 2**15, 2**20
_FEWEST_GENES, _MOST_GENES = 50, 6000
_UNSEEN = 0.15
_LARGEST_DETECTION_GAP = 0.5
_FEWEST_SOURCE_CELLS, _FEWEST_REFERENCE_CELLS = 5, 3


def fit_location_scale(study: Study, *, scaled: bool = True, unseen: float = _UNSEEN) -> ScaleShift:
    """It reads only the summaries, never the matrix. Unless `scaled` the scales stay one.

    `unseen` is as in :class:`.Settings`.
    """
    design, options, summaries = study.design, study.options, study.summaries
    keep_zeros, nonnegative, shrink = bool(options.keep_zeros), bool(options.nonnegative), bool(options.shrink)
    settings = Settings(shrink, options.divergence == "forward-kl", keep_zeros, summaries[0].moments.negative, unseen)
    if scaled and study.replicates:
        inform(
            "The samples in the fit vary much less than the others, as quality controls do, so they give only shifts."
        )
        scaled = False
    presence = Presence.of(design, summaries, shrink)
    measured, anchor, tiny = presence.measured, presence.anchors(summaries), tiny_sources(design) & scaled
    ceiling = ceiling_of(study) if shrink else np.inf
    result = ScaleShift.identity(len(tiny), len(anchor), keep_zeros, nonnegative)
    if study.limited and np.isfinite(ceiling) and not settings.signed:
        result = replace(result, ceilings=(ceiling,) * len(tiny))
    models, apart = options.family.build(design), np.zeros(len(tiny), bool)
    lifting, detected = Lifting.of(result), None
    if study.lifts_zeros:
        result, detected = lifting, Detected(study, states := find_states(design), measured[0])

    def solve_source(source: int) -> None:
        batch, whole, status = source + 1, Comparison.view(tables[source]), result.status[source]
        settle(whole, (models[batch].unsmoothed, models[0].unsmoothed), keep_zeros)
        has = measured[batch] & (anchor != batch)
        status[:] = np.where(has | (summaries[batch].present & summaries[0].present), Status.UNOBSERVED, Status.ABSENT)
        lift = Lift.none(len(status))
        if detected:
            lift = detected.lift(batch, whole, inflation[source], ceiling)
            lifting.lift_share[source], lifting.lift[source], lifting.lift_width[source] = lift
            status[lift.share > 0] = Status.SHIFT_ONLY
        # Genes that are mapped onto another batch than the target share no prior with the rest.
        for chosen in (has & (anchor == 0), has & (anchor > 0)):
            if not len(genes := _shown(whole, chosen, shrink)):
                continue
            comparison = whole if len(genes) == len(status) else Comparison.view(tables[source].take(genes, axis=1))
            largest = summaries[batch].moments.largest.max(axis=0)[genes].astype(float)
            bounds = Bounds(nonnegative, ceiling, largest, 1 - detected.mixed if detected else 0.0)
            own = lift.take(genes)
            parameters = solve(comparison, settings, bounds, own, inflation[source], scaled and not tiny[source])
            for name, values in parameters._asdict().items():
                getattr(result, name)[source, genes] = values
            status[genes] = np.where(np.isnan(parameters.scale_se), Status.SHIFT_ONLY, Status.CORRECTED)
            if keep_zeros and not (detected and options.method.by_state) and anchor[genes[0]] == 0:
                apart[source] = detection_gap(comparison, own.share) > _LARGEST_DETECTION_GAP

    with serial_blas():
        tables, inflation = _compare_all(study, models, settings, measured, anchor)
        run(solve_source, range(len(tables)), options.n_jobs, "Solving")
    if detected:
        lifting.key[:] = keys(summaries)
        settle_one_sided(lifting, presence, study, states)
    _report(design, tiny, apart, int((result.status[:, anchor > 0] == Status.CORRECTED).any(axis=0).sum()))
    return result


def fit_shift(study: Study) -> ScaleShift:
    """A shift for each gene, for batches whose variances differ by biology."""
    return fit_location_scale(study, scaled=False)


def tiny_sources(design: Design) -> np.ndarray:
    """(sources,) whether too few cells can be compared to learn a scale."""
    cover, tiny = design.cover, []
    for batch in range(1, len(design.batches)):
        others = design.others(batch)
        shared = design.weights(batch, others) > 0
        own, reference = (sizes[shared].sum() for sizes in (cover[batch], cover[others].sum(axis=0)))
        own = max(own, design.sizes[batch, shared].sum())
        tiny.append(min(own, design.sizes[batch].sum()) < _FEWEST_SOURCE_CELLS or reference < _FEWEST_REFERENCE_CELLS)
    return np.array(tiny)


def ceiling_of(study: Study) -> float:
    """Logarithms of shares of a total, which their zeros give away, have a limit. The largest value stands for it."""
    if not any((one.moments.nonzero + one.moments.missing < one.sizes[:, None]).any() for one in study.summaries):
        return np.inf
    # The largest of few genes says little of the limit.
    return max(float(one.moments.largest.max()) for one in study.summaries) * (1 + 1 / len(study.columns))


def _compare_all(
    study: Study, models: list[Model], settings: Settings, measured: np.ndarray, anchor: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """(sources, fields, genes) comparisons, and the factor that each source's sampling variances need."""
    design, n_genes = study.design, len(anchor)
    linker = Linker(design, models, settings, n_genes)
    tables = np.empty((len(models) - 1, N_FIELDS, n_genes))

    def work(genes: slice) -> None:
        def side(batch: int) -> Conditional:
            return models[batch](observe(study.summaries[batch], genes, linker.compiled))

        for batch, table in linker(side, measured[:, genes], anchor[genes]):
            tables[batch - 1, :, genes] = table

    # A batch's share of a block should fill the cache, and those of a pool must fit in memory together.
    step = _ENTRIES_PER_BATCH // design.support.sum(axis=1).max()
    step = min(step, _ENTRIES // design.support.sum()) if linker.pooled else step
    step = int(np.clip(step, _FEWEST_GENES, _MOST_GENES))
    run(work, spans(n_genes, step), study.options.n_jobs, "Fitting")
    return tables, linker.inflation


def _shown(comparison: Comparison, chosen: np.ndarray, shrink: bool) -> np.ndarray:
    """The `chosen` genes that the compared cells show: on both sides or, given others to learn from, on one."""
    source, target = (chosen & (side.rate > 0) for side in (comparison.source, comparison.target))
    both = source & target
    return np.flatnonzero(source | target if shrink and pooled_share(both.sum()) else both)


def _report(design: Design, tiny: np.ndarray, apart: np.ndarray, n_anchored: int) -> None:
    names = np.array(design.batches[1:])
    if n_anchored:
        inform(f"The target lacks {n_anchored:,} genes. Each is mapped onto the largest batch that has it.")
    if tiny.any():
        warn(f"Too few cells can be compared to learn a scale, so only a shift corrects batch {listing(names[tiny])}.")
    if apart.any():
        warn(
            f"Genes are detected at very different rates in batch {listing(names[apart])} and the reference. Zeros "
            "that are not lifted keep that difference, which may keep the batches apart. Try "
            f"{option('transform_type', 'local')}, or correct an embedding. {option('keep_zeros', False)} "
            "moves zeros too, at a price: the result is dense, a dot plot shows such genes as expressed in every cell "
            "of the batch, and a rank test calls them different."
        )
