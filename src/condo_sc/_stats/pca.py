"""Principal components."""

import numpy as np
import scipy.linalg

_EXTRA_AXES = 10
_POWER_STEPS = 5


def leading_axes(centred: np.ndarray, n_comps: int, rng: np.random.Generator) -> np.ndarray:
    """(features, components) principal axes, by subspace iteration; fewer than asked if the rank is lower."""
    sketch = rng.standard_normal((centred.shape[1], min(n_comps + _EXTRA_AXES, *centred.shape)))
    for _ in range(_POWER_STEPS):
        sketch = scipy.linalg.qr(centred.T @ (centred @ sketch.astype(centred.dtype)), mode="economic")[0]
    scores = (centred @ sketch).astype(np.float64)
    variances, turn = np.linalg.eigh(scores.T @ scores)
    axes = (sketch @ turn)[:, variances > 1e-10 * variances[-1]][:, ::-1][:, :n_comps]
    return axes * np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(axes.shape[1])])
