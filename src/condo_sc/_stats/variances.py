"""The prior of the genes' true variances, as Smyth (2004) estimates it."""

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.optimize import brentq
from scipy.special import digamma, polygamma

FEWEST_FOR_A_TREND = 30
"""With fewer genes, a curve of variance against mean would follow the single genes."""
_TREND_KNOTS = 4


def variance_prior(
    variance: np.ndarray, df: np.ndarray, varies: np.ndarray, mean: np.ndarray | None
) -> tuple[float, np.ndarray | float]:
    """The degrees of freedom and the scale of the true variances, from the moments of the log sample variances."""
    if not varies.any():
        return 0.0, np.nan
    half = df[varies] / 2
    logs = np.log(variance[varies]) - digamma(half) + np.log(half)
    if len(logs) == 1:
        return 0.0, float(variance[varies][0])
    curves = np.ones((len(variance), 1))
    if mean is not None and len(levels := np.unique(mean[varies])) >= FEWEST_FOR_A_TREND:
        knots = np.quantile(levels, np.linspace(0, 1, _TREND_KNOTS))
        curves = CubicSpline(knots, np.eye(len(knots)), bc_type="natural")(np.clip(mean, knots[0], knots[-1]))
    centre = curves @ np.linalg.lstsq(curves[varies], logs)[0]
    excess = ((logs - centre[varies]) ** 2).sum() / (len(logs) - curves.shape[1]) - polygamma(1, half).mean()
    if excess <= 1e-8:  # The variances differ no more than sampling makes them.
        return np.inf, np.exp(centre)
    prior_half = brentq(lambda x: polygamma(1, x) - excess, 1e-4, 1e9)
    return 2 * prior_half, np.exp(centre + digamma(prior_half) - np.log(prior_half))
