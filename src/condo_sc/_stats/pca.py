"""Principal components."""

import numpy as np
import scipy.linalg

_EXTRA_AXES = 10
_POWER_STEPS = 5


def generic_directions(keys: np.ndarray, n_directions: int) -> np.ndarray:
    """(features, directions) always the same ones. Each feature's row goes by the rank of its key, such as its name."""
    draws = np.random.default_rng(0).standard_normal((len(keys), n_directions))
    return draws[np.argsort(np.argsort(keys, kind="stable"))]


def leading_axes(centred: np.ndarray, n_comps: int, keys: np.ndarray | None = None) -> np.ndarray:
    """(features, components) principal axes, by subspace iteration; fewer than asked if the rank is lower.

    The search starts from fixed directions. With a key for each feature, their order does not affect it.
    """
    keys = np.arange(centred.shape[1]) if keys is None else keys
    sketch = generic_directions(keys, min(n_comps + _EXTRA_AXES, *centred.shape))
    for _ in range(_POWER_STEPS):
        sketch = scipy.linalg.qr(centred.T @ (centred @ sketch.astype(centred.dtype)), mode="economic")[0]
    scores = (centred @ sketch).astype(np.float64)
    variances, turn = np.linalg.eigh(scores.T @ scores)
    axes = (sketch @ turn)[:, variances > 1e-10 * variances[-1]][:, ::-1][:, :n_comps]
    return axes * np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(axes.shape[1])])
