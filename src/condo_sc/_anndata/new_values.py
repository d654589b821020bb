"""Whether new cells are on the scale of those that a correction was learned from."""

import numpy as np

from .._correction.correction import Correction
from .._fit.checks.values import RAW_COUNTS
from .._matrix import Matrix
from .._utils.messages import warn

_SAMPLED_CELLS = 20


def check_new_values(matrix: Matrix, correction: Correction, sources: np.ndarray) -> None:
    """Warn if the first few cells were plainly not normalised as the fitted ones were."""
    if matrix.lazy or correction.options["transform_type"] == "counts":
        return
    values = matrix.rows(np.flatnonzero(sources >= 0)[:_SAMPLED_CELLS])
    values = values[np.isfinite(values) & (values != 0)]
    if correction.options["nonnegative"] and (values < 0).any():
        warn(
            "These cells have negative values, which this correction floors at zero. Apply it to values that are "
            "normalised as the fitted ones were, before any scaling or centring."
        )
    elif len(values) >= _SAMPLED_CELLS and values.min() > 0 and values.max() > 1 and not (values % 1).any():
        warn(RAW_COUNTS)
