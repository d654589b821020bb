"""Users' kernels on confounder values."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype


def gram_matrix(kernel: Callable[..., Any], values: pd.DataFrame) -> np.ndarray:
    """The kernel between all rows of `values`, scaled to a mean diagonal of one.

    The kernel takes either two arrays of values, as scikit-learn's do, or two single values. Numbers come as rows of a
    float array; a single column of other objects comes as the objects themselves.
    """
    numeric = all(is_numeric_dtype(dtype) for dtype in values.dtypes)
    points = values.to_numpy(float if numeric else object)
    singles = points[:, 0] if points.shape[1] == 1 else points
    arrays = points if numeric else singles
    try:
        if hasattr(kernel, "diag") or _takes_arrays(kernel, arrays):
            gram = np.asarray(kernel(arrays, arrays), dtype=float)
        else:
            gram = np.array([[kernel(a, b) for b in singles] for a in singles], dtype=float)
        gram = gram.reshape(len(points), len(points))
    except (TypeError, ValueError, IndexError, AttributeError) as error:
        raise ValueError(
            f"kernel failed on confounder values such as {singles[0]!r}: {error}. It must take two values and return "
            "their similarity, or take two arrays of values and return a matrix of similarities."
        ) from error
    if not (np.isfinite(gram).all() and np.allclose(gram, gram.T) and (gram.diagonal() > 0).all()):
        raise ValueError(
            "kernel must be a similarity: finite, symmetric, and positive between a value and itself. "
            "Turn a distance d into one with exp(-d)."
        )
    return gram / gram.diagonal().mean()


def _takes_arrays(kernel: Callable[..., Any], arrays: np.ndarray) -> bool:
    with suppress(Exception):
        return np.shape(kernel(arrays[[0, 0]], arrays[[0, 0, 0]])) == (2, 3)
    return False
