"""The iterative solver that the affine maps share."""

from collections.abc import Callable, Iterable

import numpy as np
from scipy.optimize import minimize

from .._utils.messages import listing, warn

MAX_STEPS = 1000
# L-BFGS first tries a step of length one. In whitened coordinates that can leap to a mirror image of the map.
_FIRST_STEP = 0.05


def minimise(
    objective: Callable[[np.ndarray], tuple[float, np.ndarray]], start: np.ndarray, tolerance: float
) -> tuple[np.ndarray, bool]:
    """L-BFGS on a function that returns its value and gradient, until no slope exceeds `tolerance`."""

    def flat(point: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = objective(start + _FIRST_STEP * point.reshape(start.shape))
        return value, _FIRST_STEP * gradient.ravel()

    options = {"maxiter": MAX_STEPS, "gtol": _FIRST_STEP * tolerance, "ftol": 1e-14}
    result = minimize(flat, np.zeros(start.size), jac=True, method="L-BFGS-B", options=options)
    converged = result.success or np.abs(result.jac).max() < 100 * options["gtol"]
    return start + _FIRST_STEP * result.x.reshape(start.shape), bool(converged)


def warn_unconverged(batches: Iterable[str], advice: str) -> None:
    if names := list(batches):
        warn(f"The solver did not converge for batch {listing(names)}, so the map is the best that it found. {advice}")
