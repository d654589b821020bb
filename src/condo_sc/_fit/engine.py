"""One fit from start to end, for every entry point."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .._checks.evidence import Evidence
from .._checks.failed import find_failed
from .._checks.floors import find_floor, without_stray_negatives
from .._checks.labels import check_labels
from .._checks.normalisation import check_batches_alike, remember
from .._checks.outcome import check_outcome, check_range
from .._checks.values import check_counts, check_missing, check_scale, warn_of_stray_negatives
from .._design.design import Design, build_design
from .._design.labels import Labels
from .._design.overlap import check_links, check_overlap, require_links, warn_if_thin
from .._design.reading import check_balance, describe_confounders
from .._maps.base import Map
from .._maps.floor import AboveFloor
from .._matrix import Matrix
from .._matrix.floor import Lowered
from .._models.base import choose_model
from .._summary.summary import Summary
from .._utils.messages import inform, listing, logger, option, warn
from .options import Options
from .study import Study
from .target import best_target, question_target
from .zeros import eased, keeps_zeros

MAX_MIXED_FEATURES = 500
# More rows than these are taken to be single cells.
_MOST_SAMPLES, _MOST_SPARSE_SAMPLES = 2000, 200
_WIDEST_EMBEDDING, _WIDEST_TABLE = 50, 20


@dataclass(frozen=True)
class Request:
    """What the user asked to have compared."""

    batches: Labels
    confounders: pd.DataFrame
    source: object = None
    target: object = None
    fit_on: np.ndarray | None = None
    """(cells,) mask."""
    features: pd.Index | None = None
    """Names of the matrix's columns, for messages."""
    embedding: bool = False

    def lay_out(self, options: Options, n_features: int) -> Design:
        comparison = self.batches, self.confounders, self.source, self.target
        return build_design(*comparison, options.layout, fit_on=self.fit_on, n_features=n_features)


class Fitted(NamedTuple):
    map: Map
    design: Design
    options: Options
    """With every automatic choice settled."""
    notes: dict[str, Any]
    """What else the stored correction should remember, as values that JSON takes."""


def estimate(matrix: Matrix, request: Request, options: Options, selected: np.ndarray | None = None) -> Fitted:
    """Learn the map of every source. `selected` marks the features to correct."""
    columns = np.arange(matrix.shape[1]) if selected is None else np.flatnonzero(selected)
    design = request.lay_out(options, len(columns))
    _check_width(options, len(columns))
    if request.target is None and len(design.batches) < len(request.batches.labels):
        design = _among_unnamed(matrix, request, options, design, columns)
    check_links(design)
    notes: dict[str, Any] = {"confounders": describe_confounders(design)}
    inform(f"Confounders: {notes['confounders']}.")
    evidence = _without_failed(Evidence.read(matrix, design, columns), request, options)
    # Plain arrays, and embeddings, may hold anything in any units.
    of_genes = request.features is not None and not request.embedding
    logged = of_genes and not options.method.takes_counts
    odd = not options.method.takes_counts and (check_counts(evidence) or (logged and check_scale(evidence)))
    evidence = evidence if request.embedding else _with_floor_at_zero(evidence, options)
    if request.target is None and request.source is None:
        best = _choose_target(evidence, options, len(design.batches))
        evidence = evidence.led_by(best, request.batches.labels) if best else evidence
    design, lowered = evidence.design, evidence.matrix
    settled = resolve(options, design, evidence.summaries, matrix.shape[1])
    warn_if_thin(design)
    if of_genes:
        _check_balance(evidence)
    if logged and request.features is not None:
        notes["profile"] = [remember(evidence, request.features)]
        if not odd:
            check_missing(evidence, isinstance(lowered, Lowered))
            check_batches_alike(evidence)
            if request.target is not None and settled.keep_zeros and not options.method.lifts_zeros:
                question_target(evidence)

    study = Study(design, evidence.summaries, settled, options, lowered, columns)
    if not (odd or options.method.takes_counts):
        check_labels(study.design, study.summaries)
    mapping = eased(options.method.fit(study), study, evidence.rate[1:])
    check_outcome(mapping, evidence)
    if logged and not odd and options.shrink:
        check_range(mapping, evidence)
    if isinstance(lowered, Lowered):
        floors = lowered.floor[:, columns]
        new_floor = np.repeat(floors[:1], len(floors) - 1, axis=0)
        mapping = AboveFloor(mapping, floors[1:], new_floor, lowered.tolerance).simplified()
    if len(columns) < matrix.shape[1]:
        mapping = mapping.reindex(pd.Index(columns).get_indexer(pd.RangeIndex(matrix.shape[1])))
    return Fitted(mapping, design, settled, notes)


def _without_failed(evidence: Evidence, request: Request, options: Options) -> Evidence:
    """Start again without the failed samples, if there are any."""
    # In a narrow table of mixed units, one feature's long tail would pass for a failure.
    narrow = request.features is None and len(evidence.columns) < _WIDEST_TABLE
    if narrow or options.method.takes_counts or not len(failed := find_failed(evidence)):
        return evidence
    warn(
        f"Outlying samples {listing(request.confounders.index[failed], 6)} lie far from all others of their batch, as "
        "failed ones do. They are left out of the fit, and corrected like the rest. Remove them, or if some of their "
        "values stand for missing ones, set those to NaN."
    )
    codes = request.batches.codes.copy()
    codes[failed] = -1
    request = replace(request, batches=replace(request.batches, codes=codes))
    design = replace(request, target=evidence.design.batches[0]).lay_out(options, len(evidence.columns))
    require_links(design)
    return Evidence.read(evidence.matrix, design, evidence.columns)


def _with_floor_at_zero(evidence: Evidence, options: Options) -> Evidence:
    """The evidence with undetected values at exactly zero, which is where every method expects them."""
    method, plain = options.method, options.keep_zeros is False and options.nonnegative is False
    if method.mixes_features or method.takes_counts or plain:
        return evidence
    # Whoever asks for a floor at 0 on signed values gets that.
    if not (options.nonnegative and evidence.negative) and (lowered := find_floor(evidence)):
        low, high = lowered.floor[:, evidence.columns].min(), lowered.floor[:, evidence.columns].max()
        where = f"{low:g}" if low == high else f"floors from {low:g} to {high:g}"
        inform(f"Undetected values sit at {where}, and are treated as zeros would be.")
        return Evidence.read(lowered, evidence.design, evidence.columns)
    if evidence.negative and options.nonnegative is None and (cleaned := without_stray_negatives(evidence)):
        warn_of_stray_negatives()
        return cleaned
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


def _choose_target(evidence: Evidence, options: Options, n_candidates: int) -> int:
    """The best of the design's first few batches. Its own target is the one that the labels favour."""
    bound = keeps_zeros(options, evidence.summaries, evidence.matrix.shape[1], range(n_candidates))
    best = best_target(evidence, n_candidates) if bound else 0
    why = "the others can reach it best" if best else "it covers the others best"
    # The user did not ask for this choice and it shapes the result, so it shows at the default log level.
    logger.warning(f"Using batch {evidence.design.batches[best]!r} as the target, as {why}.")
    return best


def _check_balance(evidence: Evidence) -> None:
    n_cells = evidence.design.sizes.sum()
    single_cells = bool(n_cells > _MOST_SAMPLES or (n_cells > _MOST_SPARSE_SAMPLES and evidence.zero_share > 0.1))
    # A few signed features of many cells are an embedding, wherever it is kept, and nobody tests those.
    if not (single_cells and evidence.negative and evidence.matrix.shape[1] <= _WIDEST_EMBEDDING):
        check_balance(evidence.design, single_cells)


def estimate_across(source: Matrix, target: Matrix, request: Request, options: Options) -> Fitted:
    """Learn a map between two sides with different features. The request has the source's cells first."""
    design = request.lay_out(options, source.shape[1])
    if (fit := options.method.across) is None:
        raise ValueError(
            f"The source has {source.shape[1]:,} features and the target {target.shape[1]:,}. Different numbers of "
            "features need transform_type='affine' and divergence='mmd'."
        )
    _check_width(options, max(source.shape[1], target.shape[1]))
    check_overlap(design)
    seen = [side.moments(np.zeros(side.shape[0], int), 1) for side in (source, target)]
    if any(side.missing.any() or not np.isfinite(side.m2 + side.mean).all() for side in seen):
        raise ValueError("An affine map mixes features, so every value must be finite. Impute those that are not.")
    options = _settle(options, design, positive=not any(side.negative for side in seen), keep_zeros=False)
    return Fitted(fit(source, target, design, options), design, options, {})


def resolve(options: Options, design: Design, summaries: list[Summary], width: int) -> Options:
    """Settle the automatic options, from a pass over a matrix of `width` columns, and say how."""
    positive = not summaries[0].moments.negative
    options = _settle(options, design, positive, keeps_zeros(options, summaries, width))
    inform(f"Using model={options.model!r}, keep_zeros={options.keep_zeros}, nonnegative={options.nonnegative}.")
    return options


def _settle(options: Options, design: Design, positive: bool, keep_zeros: bool) -> Options:
    method = options.method
    regularised = options.covariance == "auto" and method.has_covariance and options.shrink
    return replace(
        options,
        model=choose_model(design, method.draws_cells) if options.model == "auto" else options.model,
        covariance="shrinkage" if regularised else options.covariance,
        keep_zeros=keep_zeros,
        nonnegative=positive if options.nonnegative is None else bool(options.nonnegative),
    )


def _check_width(options: Options, n_features: int) -> None:
    if options.method.mixes_features and n_features > MAX_MIXED_FEATURES:
        raise ValueError(
            f"An affine map takes up to {MAX_MIXED_FEATURES} features, and here are {n_features:,}. Run PCA first "
            f"(sc.pp.pca) and correct {option('obsm', 'X_pca')}, select fewer with {option('genes')}, or use "
            f"{option('transform_type', 'location-scale')}."
        )
