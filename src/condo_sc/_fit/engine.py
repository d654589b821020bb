"""One fit from start to end, for every entry point."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .._design.batches import Batches
from .._design.design import Design, build_design
from .._design.overlap import check_overlap
from .._maps.base import Map
from .._matrix import Matrix
from .._models.base import choose_model
from .._summary.summary import Summary, summarise
from .._utils.messages import inform, logger, option
from .checks.values import check_values
from .method import Study
from .options import Options

MAX_MIXED_FEATURES = 500


@dataclass(frozen=True)
class Request:
    """What the user asked to have compared."""

    batches: Batches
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
    if request.target is None and (request.source is None or len(request.batches.labels) > len(design.batches)):
        # The user did not ask for this choice and it shapes the result, so it shows at the default log level.
        logger.warning(f"Using batch {design.batches[0]!r} as the target, as it covers the others best.")
    _check_width(options, len(columns))
    check_overlap(design)
    summaries = summarise(matrix, design, columns)
    study = Study(design, summaries, resolve(options, design, summaries, matrix.shape[1]), options, matrix, columns)
    check_values(study)
    mapping = options.method.fit(study)
    if len(columns) < matrix.shape[1]:
        mapping = mapping.reindex(pd.Index(columns).get_indexer(pd.RangeIndex(matrix.shape[1])))
    return Fitted(mapping, design, study.options, {})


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
    options = _settle(options, design, positive=not any(side.negative for side in seen), mostly_zero=False)
    return Fitted(fit(source, target, design, options), design, options, {})


def resolve(options: Options, design: Design, summaries: list[Summary], width: int) -> Options:
    """Settle the automatic options, from a pass over a matrix of `width` columns, and say how."""
    seen = summaries[0].moments
    n_values = sum(one.sizes.sum() + one.n_outside for one in summaries) * width - seen.n_missing
    options = _settle(options, design, not seen.negative, bool(seen.n_nonzero < n_values / 2))
    inform(f"Using model={options.model!r}, keep_zeros={options.keep_zeros}, nonnegative={options.nonnegative}.")
    return options


def _settle(options: Options, design: Design, positive: bool, mostly_zero: bool) -> Options:
    method = options.method
    sparse = positive and mostly_zero and not method.mixes_features
    regularised = options.covariance == "auto" and method.has_covariance and options.shrink
    return replace(
        options,
        model=choose_model(design, method.draws_cells) if options.model == "auto" else options.model,
        covariance="shrinkage" if regularised else options.covariance,
        keep_zeros=sparse if options.keep_zeros is None else bool(options.keep_zeros),
        nonnegative=positive if options.nonnegative is None else bool(options.nonnegative),
    )


def _check_width(options: Options, n_features: int) -> None:
    if options.method.mixes_features and n_features > MAX_MIXED_FEATURES:
        raise ValueError(
            f"An affine map takes up to {MAX_MIXED_FEATURES} features, and here are {n_features:,}. Run PCA first "
            f"(sc.pp.pca) and correct {option('obsm', 'X_pca')}, select fewer with {option('genes')}, or use "
            f"{option('transform_type', 'location-scale')}."
        )
