"""From a matrix and a request to the evidence for a fit: which cells, above which floor, and onto which target."""

from dataclasses import replace

import numpy as np

from .._checks.failed import find_failed
from .._checks.floors import find_floor, has_stray_negatives
from .._checks.values import check_values, warn_of_stray_negatives
from .._design.design import Design
from .._design.overlap import check_links, require_links
from .._design.reading import describe_confounders
from .._matrix import Matrix
from .._summary.evidence import Evidence
from .._utils.messages import inform, listing, logger, option, warn
from .._values.recognise import recognise
from .._values.values import AMOUNTS, Values
from .options import Options
from .request import Request
from .target import best_target
from .zeros import keeps_zeros

MAX_MIXED_FEATURES = 500
# In a narrower table of mixed units, one feature's long tail would pass for a failed sample.
_WIDEST_TABLE = 20


def inspect(matrix: Matrix, request: Request, options: Options) -> tuple[Evidence, Values]:
    """One pass over the matrix, and another only if samples have failed or a floor is found."""
    columns = request.columns(matrix.shape[1])
    design = request.lay_out(options, len(columns))
    check_width(options, len(columns))
    if request.target is None and len(design.batches) < len(request.batches.labels):
        design = _among_unnamed(matrix, request, options, design, columns)
    check_links(design)
    inform(f"Confounders: {describe_confounders(design)}.")
    evidence = Evidence.read(matrix, design, columns)
    values = recognise(evidence.rows, request.stated)
    narrow = request.genes is None and not request.embedding and len(columns) < _WIDEST_TABLE
    # Among amounts some sample always stands out, and they have a warning of their own.
    if not (narrow or values.kind in AMOUNTS or options.method.takes_counts) and len(failed := find_failed(evidence)):
        evidence = _without(failed, evidence, request, options)
        values = recognise(evidence.rows, request.stated)
    if not (options.method.takes_counts or check_values(values, evidence, request.stated, request.genes is not None)):
        values = Values(cells=values.cells)
    if not request.embedding:
        evidence = _with_floor_at_zero(evidence, options)
    if request.target is None and request.source is None:
        best = _choose_target(evidence, options, len(design.batches), announce=not request.onto_mean)
        evidence = evidence.led_by(best, request.batches.labels) if best else evidence
    return evidence, values


def check_width(options: Options, n_features: int) -> None:
    if options.method.mixes_features and n_features > MAX_MIXED_FEATURES:
        raise ValueError(
            f"An affine map takes up to {MAX_MIXED_FEATURES} features, and here are {n_features:,}. Run PCA first "
            f"(sc.pp.pca) and correct {option('obsm', 'X_pca')}, select fewer with {option('genes')}, or use "
            f"{option('transform_type', 'location-scale')}."
        )


def _without(failed: np.ndarray, evidence: Evidence, request: Request, options: Options) -> Evidence:
    finding = (
        "lie far from all others of their batch, as failed ones do. They are left out of the fit, and corrected like "
        "the rest. Remove them, or if some of their values stand for missing ones, set those to NaN."
    )
    names = listing(request.confounders.index[failed], 6)
    warn(f"Outlying samples {names} {finding}", nameless=f"Outlying samples ({len(failed):,} in all) {finding}")
    codes = request.batches.codes.copy()
    codes[failed] = -1
    request = replace(request, batches=replace(request.batches, codes=codes), target=evidence.design.batches[0])
    design = request.lay_out(options, len(evidence.columns))
    require_links(design)
    return Evidence.read(evidence.matrix, design, evidence.columns)


def _with_floor_at_zero(evidence: Evidence, options: Options) -> Evidence:
    """The evidence with undetected values at exactly zero, which is where every method expects them."""
    method, plain = options.method, options.keep_zeros is False and options.nonnegative is False
    if method.mixes_features or method.takes_counts or plain:
        return evidence
    # Whoever asks for a floor at 0 on signed values gets that.
    if not (options.nonnegative and evidence.negative) and (floor := find_floor(evidence)):
        low, high = floor.height[:, evidence.columns].min(), floor.height[:, evidence.columns].max()
        where = f"{low:g}" if low == high else f"floors from {low:g} to {high:g}"
        inform(f"Undetected values sit at {where}, and are treated as zeros would be.")
        return Evidence.read(evidence.matrix, evidence.design, evidence.columns, floor)
    if evidence.negative and options.nonnegative is None and has_stray_negatives(evidence):
        warn_of_stray_negatives()
        return replace(evidence, summaries=[one.without_negatives() for one in evidence.summaries])
    return evidence


def _among_unnamed(matrix: Matrix, request: Request, options: Options, design: Design, columns: np.ndarray) -> Design:
    """The design when sources are named and several other batches could be the target.

    Those that lose take no part in the fit, and its strata depend on who does. So this choice has a pass of its own.
    """
    usable = request.confounders.notna().all(axis=1).to_numpy() & (True if request.fit_on is None else request.fit_on)
    present = [label for b, label in enumerate(request.batches.labels) if usable[request.batches.codes == b].any()]
    rivals = [label for label in present if label not in design.batches]
    wide = replace(request, target=design.batches[0], source=[*rivals, *design.batches[1:]])
    evidence = Evidence.read(matrix, wide.lay_out(options, len(columns)), columns)
    best = _choose_target(evidence, options, len(rivals) + 1)
    return replace(request, target=evidence.design.batches[best]).lay_out(options, len(columns))


def _choose_target(evidence: Evidence, options: Options, n_candidates: int, announce: bool = True) -> int:
    """The best of the design's first few batches. Its own target is the one that the labels favour."""
    bound = keeps_zeros(options, evidence.summaries, evidence.matrix.shape[1])
    best = best_target(evidence, n_candidates) if bound else 0
    why = "the others can reach it best" if best else "it covers the others best"
    # The user did not ask for this choice and it shapes the result, so it shows at the default log level.
    if announce and len(evidence.design.batches) > 1:
        logger.warning(f"Using batch {evidence.design.batches[best]!r} as the target, as {why}.")
    return best
