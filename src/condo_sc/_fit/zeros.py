"""What ``keep_zeros=None`` comes to, and how the choice is kept from being a cliff."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from .._maps.base import Map, Status
from .._maps.scale_shift import ScaleShift
from .._summary.summary import Summary
from .location_scale.fit import ceiling_of, fit_location_scale
from .method import LOCATION_SCALE
from .options import Options
from .study import Study

# Zeros stay zero past either of these shares of zeros. Within this much of one, the map is eased.
_ZEROS_IN_ALL, _ZEROS_IN_TARGET, _TRANSITION = 0.5, 0.4, 0.015
_STAGGER = 2


def keeps_zeros(options: Options, summaries: list[Summary], width: int, targets: Iterable[int] = (0,)) -> bool:
    """Whether zeros stay zero with one of these batches as the target, in a matrix of `width` columns."""
    if options.keep_zeros is not None or options.method.mixes_features:
        return bool(options.keep_zeros)
    if options.method.lifts_zeros and not summaries[0].moments.negative:
        return True
    return bool(_zeros_lacking(summaries, width, targets) < 0)


def eased(mapping: Map, study: Study, rate: np.ndarray) -> Map:
    """The default map, changed near the automatic threshold so that it is the same on both sides of it.

    A map with no upward shift keeps every zero whether or not it is told to, so both sides are drawn towards such a
    one. `rate` is (sources, genes), the share of values that are not zero.
    """
    options = study.options
    automatic = study.requested.keep_zeros is None and options.nonnegative and options.shrink
    if not (automatic and isinstance(mapping, ScaleShift) and options.method is LOCATION_SCALE):
        return mapping
    if (away := abs(_zeros_lacking(study.summaries, study.matrix.shape[1], [0])) / _TRANSITION) >= 1:
        return mapping
    keeping = replace(study, options=replace(options, keep_zeros=True))
    between = _without_rise(mapping if options.keep_zeros else fit_location_scale(keeping, lifts=True), study)
    # Genes with few zeros are the first to move them.
    share = np.where(mapping.status == between.status, np.clip(away - _STAGGER * (1 - away) * (1 - rate), 0, 1), 1)
    scale = between.scale + share * (mapping.scale - between.scale)
    return replace(mapping, scale=scale, shift=between.shift + share * (mapping.shift - between.shift))


def _without_rise(mapping: ScaleShift, study: Study) -> ScaleShift:
    """The map with its upward shifts put into its scales, which leaves the mean of the non-zero values as it was."""
    sides = [one.moments for one in study.summaries[1:]]
    height = np.array([np.average(side.mean, axis=0, weights=side.nonzero + 1e-9) for side in sides])
    largest = np.array([side.largest.max(axis=0) for side in sides], float)
    rises = (mapping.shift > 0) & (mapping.status == Status.CORRECTED) & (largest > 0)
    steeper = np.minimum(mapping.scale + mapping.shift / (height + 1e-100), ceiling_of(study) / (largest + 1e-100))
    return replace(mapping, scale=np.where(rises, steeper, mapping.scale), shift=np.where(rises, 0, mapping.shift))


def _zeros_lacking(summaries: list[Summary], width: int, targets: Iterable[int]) -> float:
    """By how much the share of zeros falls short of that from which they are kept."""
    seen = summaries[0].moments
    if seen.mean.shape[1] < width:
        # The choice of genes must have no say, and of the other columns only the totals are known.
        n_values = sum(one.sizes.sum() + one.n_outside for one in summaries) * width - seen.n_missing
        return _ZEROS_IN_TARGET - 1 + seen.n_nonzero / n_values if n_values else 1.0

    def zeros(batches: list[Summary]) -> float:
        n_values = sum(one.sizes.sum() * seen.mean.shape[1] - one.moments.missing.sum() for one in batches)
        return 1 - sum(one.moments.nonzero.sum() for one in batches) / n_values if n_values else 0.0

    return min(_ZEROS_IN_ALL - zeros(summaries), *(_ZEROS_IN_TARGET - zeros([summaries[b]]) for b in targets))
