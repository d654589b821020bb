"""One fit from start to end: inspect the matrix, settle the options, and solve on the summaries."""

from dataclasses import replace

import numpy as np
import pandas as pd

from .._checks.exposure import exposure
from .._checks.labels import check_labels
from .._checks.normalisation import check_batches_alike
from .._checks.outcome import check_outcome, check_own_markers, check_range
from .._design.design import Design
from .._design.overlap import check_overlap, warn_if_thin
from .._design.reading import check_balance, describe_confounders
from .._maps.base import Map
from .._maps.chain import Chain
from .._maps.floor import AboveFloor
from .._matrix import Matrix
from .._matrix.floor import Floor
from .._matrix.mapped import mapped
from .._models.base import choose_model
from .._summary.profile import remember
from .._summary.summary import Summary
from .._utils.messages import inform
from .._values.values import AMOUNTS, Kind, Values
from .controls import are_replicates
from .inspect import check_width, inspect
from .levels import fit_levels
from .notes import Notes
from .options import Options
from .request import Fitted, Request
from .study import Study
from .target import question_target
from .zeros import keeps_zeros, question_signed_zeros


def estimate(matrix: Matrix, request: Request, options: Options) -> Fitted:
    """Learn the map of every source."""
    fit = _estimate_without_nuisances if request.technical else _estimate
    if request.within is None:
        return fit(matrix, request, options)
    return fit_levels(request, request.within, options.method, lambda part: fit(matrix, part, options))


def _estimate_without_nuisances(matrix: Matrix, request: Request, options: Options) -> Fitted:
    """Take out the technical columns' effects, then learn the batches' map from what is left."""
    from .nuisance.fit import fit_nuisance

    nuisance, design, cells = fit_nuisance(matrix, request, options)
    remove = {name: one.dtype.kind == "f" for name, one in request.technical.items()}
    if len(design.batches) == 1:
        values = inspect(matrix, request, options)[1]
        exposes = exposure(design, request.technical, request.fit_on, 0)
        notes = Notes(confounders=describe_confounders(design), remove=remove, exposes=exposes)
        settled = _settle(options, design, nuisance.nonnegative, nuisance.keep_zeros)
        alone = Chain((nuisance,), np.zeros(1, int))
        return Fitted.of(alone, design, request.batches, settled, values=values, notes=notes)
    if len(design.batches) < len(request.batches.labels):  # Only these have had their effects estimated.
        request = replace(request, target=design.batches[0])
    fitted = _estimate(mapped(matrix, nuisance, cells, options.n_jobs), request, options)
    notes = replace(fitted.notes, remove=remove)
    return replace(fitted, map=Chain((nuisance, fitted.map), np.array([0, len(fitted.sources)])), notes=notes)


def _estimate(matrix: Matrix, request: Request, options: Options) -> Fitted:
    evidence, values = inspect(matrix, request, options)
    design, method, genes = evidence.design, options.method, request.genes
    settled = resolve(options, design, evidence.summaries, matrix.shape[1])
    # Values of the wrong kind have had their warning, and would set off all the others.
    suited = not method.takes_counts and not values.whole and (genes is None or values.kind not in AMOUNTS)
    logged = suited and genes is not None and values.kind is not Kind.PROPORTIONS
    warn_if_thin(design)
    if genes is not None:
        check_balance(design, values.cells, bool(evidence.negative), matrix.shape[1])
    if logged and not check_batches_alike(evidence):
        values = Values(cells=values.cells)
    if logged and request.target is not None and settled.keep_zeros and not method.by_state:
        question_target(evidence)
    if suited:
        check_labels(design, evidence.summaries)

    replicates = request.fit_on is not None and bool(options.shrink) and are_replicates(evidence.summaries)
    # A few chosen samples, such as quality controls, do not show how high the others go.
    limited = (logged or values.base is not None) and (values.cells or request.fit_on is None)
    study = Study(
        design,
        evidence.summaries,
        settled,
        options,
        evidence.matrix,
        evidence.columns,
        genes,
        replicates,
        request.onto_mean,
        limited,
    )
    mapping = method.fit(study)
    check_outcome(mapping, evidence)
    if logged and options.shrink:
        check_range(mapping, evidence)
    if logged and values.cells and genes is not None:
        check_own_markers(mapping, evidence, genes)

    notes = Notes(
        confounders=describe_confounders(design),
        profile=[remember(evidence, genes)] if genes is not None and not method.takes_counts else [],
        exposes=exposure(design, request.technical, request.fit_on, len(study.columns) * method.mixes_features),
    )
    return Fitted.of(
        for_matrix(mapping, study, evidence.floor),
        design,
        request.batches,
        settled,
        values=Values() if request.embedding else values,
        notes=notes,
        lifts_zeros=study.lifts_zeros,
    )


def for_matrix(mapping: Map, study: Study, floor: Floor | None) -> Map:
    """The map of a study's genes, for the whole matrix as it was before its `floor` was taken off."""
    columns, width = study.columns, study.matrix.shape[1]
    if floor is not None:
        floors = floor.height[:, columns]
        mapping = AboveFloor(mapping, floors[1:], np.repeat(floors[:1], len(floors) - 1, axis=0), floor.tolerance)
    return mapping if len(columns) == width else mapping.reindex(pd.Index(columns).get_indexer(pd.RangeIndex(width)))


def estimate_across(source: Matrix, target: Matrix, request: Request, options: Options) -> Fitted:
    """Learn a map between two sides with different features. The request has the source's cells first."""
    design = request.lay_out(options, source.shape[1])
    if (fit := options.method.across) is None:
        raise ValueError(
            f"The source has {source.shape[1]:,} features and the target {target.shape[1]:,}. Different numbers of "
            "features need transform_type='affine' and divergence='mmd'."
        )
    check_width(options, max(source.shape[1], target.shape[1]))
    check_overlap(design)
    seen = [side.moments(np.zeros(side.shape[0], int), 1) for side in (source, target)]
    if any(side.missing.any() or not np.isfinite(side.m2 + side.mean).all() for side in seen):
        raise ValueError("An affine map mixes features, so every value must be finite. Impute those that are not.")
    options = _settle(options, design, positive=not any(side.negative for side in seen), keep_zeros=False)
    return Fitted.of(fit(source, target, design, options), design, request.batches, options)


def resolve(options: Options, design: Design, summaries: list[Summary], width: int) -> Options:
    """Settle the automatic options, from a pass over a matrix of `width` columns, and say how."""
    positive = not summaries[0].moments.negative
    question_signed_zeros(options, summaries, width)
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
