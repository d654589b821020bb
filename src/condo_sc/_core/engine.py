"""One fit from start to end, for every entry point."""

from dataclasses import replace

import numpy as np

from .._blocks import Matrix
from .._report import inform, warn
from .affine import check_width, fit_affine
from .design import Design
from .location_scale import fit_location_scale
from .maps import Map
from .mmd import fit_across, fit_mmd
from .options import Options
from .overlap import check_overlap
from .survey import Survey, survey

RAW_COUNTS = (
    "The values are all whole numbers, like raw counts. A scale and a shift suit log-normalised values: "
    "run sc.pp.normalize_total and sc.pp.log1p first."
)


def estimate(matrix: Matrix, design: Design, options: Options, selected: np.ndarray) -> tuple[Map, Options]:
    """Learn the map of every source for the `selected` features, and return it with the options as resolved."""
    if options.transform_type == "affine":
        check_width(int(selected.sum()))
    check_overlap(design)
    seen = survey(matrix, design)
    options = resolve(options, design, seen)
    if options.divergence == "mmd":
        return fit_mmd(matrix, seen, design, options, selected), options
    if options.transform_type == "affine":
        return fit_affine(matrix, seen, design, options, selected), options
    return fit_location_scale(seen, design, options, selected), options


def estimate_across(source: Matrix, target: Matrix, design: Design, options: Options) -> tuple[Map, Options]:
    """Learn a map between two sides with different features. The design has the source's cells first."""
    if (options.transform_type, options.divergence) != ("affine", "mmd"):
        raise ValueError(
            f"The source has {source.shape[1]:,} features and the target {target.shape[1]:,}. Different numbers of "
            "features need transform_type='affine' and divergence='mmd'."
        )
    check_width(max(source.shape[1], target.shape[1]))
    check_overlap(design)
    seen = [side.moments(np.zeros(side.shape[0], int), 1) for side in (source, target)]
    if any(side.missing.any() or not np.isfinite(side.m2 + side.mean).all() for side in seen):
        raise ValueError("An affine map mixes features, so every value must be finite. Impute those that are not.")
    nonnegative = not any(side.negative for side in seen) if options.nonnegative is None else bool(options.nonnegative)
    options = replace(options, model=design.model, keep_zeros=False, nonnegative=nonnegative)
    return fit_across(source, target, design, options), options


def resolve(options: Options, design: Design, seen: Survey) -> Options:
    """Settle the options that depend on the values, and say how."""
    positive = not seen.moments.negative
    if positive and not seen.moments.fractional and seen.moments.mean.max() > 1:
        warn(RAW_COUNTS)
    sparse = positive and seen.mostly_zero and options.transform_type == "location-scale"
    keep_zeros = sparse if options.keep_zeros is None else bool(options.keep_zeros)
    nonnegative = positive if options.nonnegative is None else bool(options.nonnegative)
    inform(f"Using model={design.model!r}, keep_zeros={keep_zeros}, nonnegative={nonnegative}.")
    if options.covariance == "auto" and options.has_covariance and options.shrink:
        options = replace(options, covariance="shrinkage")
    return replace(options, model=design.model, keep_zeros=keep_zeros, nonnegative=nonnegative)
