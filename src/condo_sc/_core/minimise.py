"""The iterative solver that the affine maps share."""

from collections.abc import Callable, Iterable

import numpy as np
from scipy.optimize import minimize

from .._report import listing, warn

MAX_STEPS = 1000


def minimise(
    objective: Callable[[np.ndarray], tuple[float, np.ndarray]], start: np.ndarray, tolerance: float
) -> tuple[np.ndarray, bool]:
    """L-BFGS on a function that returns its value and gradient, until no slope exceeds `tolerance`."""

    def flat(point: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = objective(point.reshape(start.shape))
        return value, gradient.ravel()

    options = {"maxiter": MAX_STEPS, "gtol": tolerance, "ftol": 1e-14}
    result = minimize(flat, start.ravel(), jac=True, method="L-BFGS-B", options=options)
    return result.x.reshape(start.shape), bool(result.success or np.abs(result.jac).max() < 100 * tolerance)


def warn_unconverged(batches: Iterable[str], advice: str) -> None:
    if names := list(batches):
        warn(f"The solver did not converge for batch {listing(names)}, so the map is the best that it found. {advice}")
