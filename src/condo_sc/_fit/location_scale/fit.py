"""The location-scale map by KL divergence, for all genes and sources."""

import numpy as np

from ..._design.design import Design
from ..._maps.base import Status
from ..._maps.scale_shift import ScaleShift
from ..._matrix.threads import run, serial_blas, spans
from ..._models.conditional import observe
from ..._utils.messages import listing, option, warn
from ..method import Method, Study
from ..options import Options
from .compare import N_FIELDS, Comparison
from .parameters import Solver, detection_gap
from .pooling import Linker

_ENTRIES_PER_BATCH, _ENTRIES = 2**15, 2**20
_FEWEST_GENES, _MOST_GENES = 50, 2500
_LARGEST_DETECTION_GAP = 0.5
_FEWEST_SOURCE_CELLS, _FEWEST_REFERENCE_CELLS = 5, 3


def fit_location_scale(study: Study) -> ScaleShift:
    """It reads only the summaries, never the matrix."""
    design, options, present = study.design, study.options, np.array([one.present for one in study.summaries])
    keep_zeros, nonnegative = bool(options.keep_zeros), bool(options.nonnegative)
    result = ScaleShift.identity(len(design.batches) - 1, present.shape[1], keep_zeros, nonnegative)
    tiny, signed = tiny_sources(design), study.summaries[0].moments.negative
    apart = np.zeros(len(tiny), bool)

    def solve(source: int) -> None:
        whole = Comparison.view(tables[source])
        status = result.status[source]
        status[:] = _status(whole, present[0] & present[source + 1], options)
        if tiny[source]:
            status[status == Status.CORRECTED] = Status.SHIFT_ONLY
        if not len(genes := np.flatnonzero(status <= Status.SHIFT_ONLY)):
            return
        comparison = whole if len(genes) == len(status) else Comparison.view(tables[source].take(genes, axis=1))
        solver = Solver(comparison, inflation[source], status[genes] == Status.SHIFT_ONLY, options.shrink)
        parameters = solver.keeping_zeros(signed) if keep_zeros else solver.moving_zeros(nonnegative)
        for name, values in parameters._asdict().items():
            getattr(result, name)[source, genes] = values
        apart[source] = keep_zeros and detection_gap(comparison) > _LARGEST_DETECTION_GAP

    with serial_blas():
        tables, inflation = _compare_all(study, present)
        run(solve, range(len(tables)), options.n_jobs, "Solving")
    names = np.array(design.batches[1:])
    if tiny.any():
        warn(f"Too few cells can be compared to learn a scale, so only a shift corrects batch {listing(names[tiny])}.")
    if apart.any():
        warn(
            f"Genes are detected at very different rates in batch {listing(names[apart])} and the reference. Zeros "
            f"stay zero, so that difference remains and may keep the batches apart. {option('keep_zeros', False)} "
            "moves zeros too, at the price of a dense result; or correct an embedding."
        )
    return result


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


def _compare_all(study: Study, present: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(sources, fields, genes) comparisons, and the factor that each source's sampling variances need."""
    design, options, n_genes = study.design, study.options, present.shape[1]
    models = options.family.build(design)
    linker = Linker(design, models, bool(options.shrink), options.divergence == "forward-kl")
    tables = np.empty((len(models) - 1, N_FIELDS, n_genes))

    def work(genes: slice) -> None:
        sides = [model(observe(one, genes)) for model, one in zip(models, study.summaries, strict=True)]
        for batch, table in linker(sides, present[:, genes]):
            tables[batch - 1, :, genes] = table

    # A batch's share of a block should fill the cache, and all batches' shares must fit in memory together.
    step = min(_ENTRIES_PER_BATCH // design.support.sum(axis=1).max(), _ENTRIES // design.support.sum())
    step = int(np.clip(step, _FEWEST_GENES, _MOST_GENES))
    run(work, spans(n_genes, step), options.n_jobs, "Fitting")
    return tables, linker.inflation


def _status(comparison: Comparison, present: np.ndarray, options: Options) -> np.ndarray:
    s, t = comparison.source, comparison.target
    both = (s.rate > 0) & (t.rate > 0)
    measured = (s.spread > 0) & (t.spread > 0) if options.keep_zeros else np.isfinite(comparison.scale_noise)
    shown = both
    if options.shrink:
        # A gene that is too rare to give a scale borrows one; a constant gene has no scale at all.
        measured |= (np.minimum(s.rate, t.rate) < 0.5) & (measured.sum() > 3)
        shown = both | (((s.rate > 0) | (t.rate > 0)) & (both.sum() > 3))
    conditions = [~present, ~shown, ~measured]
    return np.select(conditions, [Status.ABSENT, Status.UNOBSERVED, Status.SHIFT_ONLY], Status.CORRECTED)


LOCATION_SCALE = Method(fit_location_scale)
