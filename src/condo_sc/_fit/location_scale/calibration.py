"""Calibration of noise: how much of a difference in spread is a scale, and how much is a protocol's noise.

Matching spreads that differ by noise would stretch or flatten the biology. The differences between the strata's means
are free of that noise, so they can tell. Unlike shrinkage this does not fade as cells accrue. It changes nothing where
the paper's model holds, or where there is one stratum and the sides detect genes alike.
"""

import numpy as np

from ..._stats.shrink import OUTLIER, pooled_share
from .compare import Comparison
from .gap import Detection
from .scale import Scale, least_divergent

# The prior variance of the share that is noise.
_SHARE_VARIANCE = 0.1
# The largest variance of a log scale about what the spreads predict.
_WIDEST = 0.07
_ROUNDS = 3


def calibrate(spreads: Scale, comparison: Comparison, detection: Detection) -> Scale:
    """Fit ``log scale = log spreads - share * from_noise + error`` to the means of all genes."""
    contrast, t, fitted = comparison.contrast, comparison.target, np.isfinite(spreads.log_variance)
    if not (pooled := pooled_share(fitted.sum())):
        return spreads
    # The target alone says which genes' means differ, since the source's noise must not choose what it is judged on.
    says = (np.maximum(t.between - t.between_noise * t.within, 0) / (np.abs(t.between) + 1e-300)) ** 2

    # The noise that was taken from the signal is itself an estimate, and no fit is better than rounding allows.
    source_noise = contrast.source_noise + (contrast.squares - contrast.signal) ** 2 / 10 + 1e-12 * contrast.squares**2

    def evidence(scale: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The slope of the means' log likelihood in the log scale, and its information."""
        moved = scale * contrast.squares * fitted
        precision = moved / (scale**2 * source_noise + contrast.target_noise + 1e-300)
        return precision * (contrast.product - scale * contrast.signal), precision * moved

    # Sides that differ in depth differ in noise, so that is what the means must argue against.
    share, width = detection.depth, _WIDEST
    score, information = evidence(expected := spreads.without_noise(share))
    for _ in range(_ROUNDS):
        damping = 1 / (1 + width * information)
        weight = says * damping
        curvature = (weight * information) @ spreads.from_noise**2 + 1 / _SHARE_VARIANCE
        slope = (weight * score) @ spreads.from_noise + (share - detection.depth) / _SHARE_VARIANCE
        share = float(np.clip(share - slope / curvature, 0, 1))
        score, information = evidence(expected := spreads.without_noise(share))
        excess = (weight * damping) @ (np.minimum(score**2, OUTLIER**2 * information / damping) - information)
        width = float(np.clip(excess / ((weight * damping) @ information**2 + _WIDEST**-2), 0, pooled * _WIDEST))
    # Equation 17 once more, with the spreads' term centred on what they predict, and weighted by how well they do.
    factor = least_divergent(1 + 2 * width * information, 2 * width * (score + information), 1.0)
    variance = ((1 - share) ** 2 * spreads.log_variance + width) / (1 + width * information)
    return spreads._replace(value=expected * factor, log_variance=variance)
