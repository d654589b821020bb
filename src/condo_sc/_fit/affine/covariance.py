"""Regularised covariances for the two sides of a comparison."""

import warnings
from typing import NamedTuple

import numpy as np

from ..._utils.messages import option, warn
from ..options import Options
from .gaussians import Gaussians

# Added to every variance as a share of it, so that collinear features have an inverse.
_JITTER = 1e-10
# Where no stratum has replicates, this share of the variance between strata stands in for the variance within.
_UNREPLICATED = 0.01


class Covariances(NamedTuple):
    pooled: np.ndarray
    """(features, features)."""
    by_class: np.ndarray
    """(classes, features, features), or (1, features, features) if all classes have the pooled one."""
    inflation: np.ndarray
    """(classes,) the factor by which sampling noise inflates the inverse."""


def regularise(sides: list[Gaussians], between: list[np.ndarray], options: Options) -> list[Covariances]:
    """`between` are the covariances of each side's means under the prior."""
    pooled, dof = zip(*(_pool(side, sides, spread) for side, spread in zip(sides, between, strict=True)), strict=True)
    width = len(pooled[0])
    if options.covariance == "graphical-lasso":
        steady = [_graphical_lasso(*pair) for pair in zip(pooled, dof, strict=True)]
    elif options.shrink:
        steady = _shrink_together(np.array(pooled), np.array(dof))
    elif min(dof) < width:
        raise ValueError(
            f"A covariance of {width} features cannot be inverted with {min(dof):.0f} degrees of freedom. Leave "
            f"{option('shrink')} on, use {option('covariance', 'graphical-lasso')}, or correct fewer features."
        )
    else:
        steady = list(pooled)
    if len(sides[0].dof) == 1:
        return [Covariances(matrix, matrix[None], np.ones(1)) for matrix in steady]

    own = [side.scatter / np.maximum(side.dof, 1)[:, None, None] for side in sides]
    fewest = np.minimum(sides[0].dof, sides[1].dof)
    strength = _prior_dof(own, sides, pooled, steady) if options.shrink else width + 1
    # Both sides are moderated alike, or the true map would no longer match them.
    trust = (fewest / (fewest + strength))[:, None, None]
    result = []
    for side, raw, matrix in zip(sides, own, steady, strict=True):
        if options.covariance == "graphical-lasso":
            raw = np.array([_graphical_lasso(c, n) if n > width else c for c, n in zip(raw, side.dof, strict=True)])
        inflation = 1 + options.shrink * trust.ravel() ** 2 * (width + 1) / np.maximum(side.dof, 1)
        result.append(Covariances(matrix, trust * raw + (1 - trust) * matrix, inflation))
    return result


def _pool(side: Gaussians, both: list[Gaussians], between: np.ndarray) -> tuple[np.ndarray, float]:
    """One covariance and its degrees of freedom. Classes weigh the same on both sides, whatever their sizes."""
    shared = both[0].dof * both[1].dof / np.maximum(both[0].dof + both[1].dof, 1e-9)
    weight = shared if shared.sum() > 0.25 else side.dof
    if weight.sum() > 0.25:
        per_cell = weight / weight.sum() / np.maximum(side.dof, 1e-9)
        within, dof = np.tensordot(per_cell, side.scatter, 1), 1 / (per_cell**2 @ side.dof)
    else:
        within, dof = _UNREPLICATED * between, np.count_nonzero(side.cells) - 1.0
    total = within.diagonal() + between.diagonal()
    return within + np.diag(_JITTER * np.where(total > 0, total, 1.0)), max(dof, 1.0)


def _shrink_together(pair: np.ndarray, dof: np.ndarray) -> list[np.ndarray]:
    """Keep of the difference between two covariances only the share that sampling noise does not explain.

    The ratios of the variances go towards their mean, and the correlations towards those of both sides together, so
    that the map mixes features only as far as the data ask.
    """
    width, noise, share = pair.shape[1], (1 / dof).sum(), dof / dof.sum()
    deviation = np.sqrt(np.diagonal(pair, axis1=1, axis2=2))
    correlation = pair / deviation[:, :, None] / deviation[:, None]
    common, identity = np.tensordot(share, correlation, 1), np.eye(width)
    off_diagonal = common[identity == 0]
    chance = ((1 - off_diagonal**2) ** 2).sum() / dof.sum()
    # Loosening the correlations is for when cells are few, and features can be collinear by chance.
    loosen = max(_noise_share(chance, (off_diagonal**2).sum()), 1e-3) * min(4 * width / dof.sum(), 1)
    root = np.linalg.cholesky(goal := (1 - loosen) * common + loosen * identity)
    whitener = np.linalg.inv(root)
    seen, gap = (1 - loosen) * whitener @ np.array([common, correlation[0] - correlation[1]]) @ whitener.T
    values, axes = np.linalg.eigh(gap)
    pull = _noise_share(noise * max(np.trace(seen) ** 2 - np.sum(seen**2), 0), values @ values)
    # Noise alone gives squared eigenvalues up to this edge, and those that stand far beyond it are believed.
    edge = 4 * width * noise
    gap = root @ axes * (values * (1 - pull * edge / np.maximum(values**2, edge))) @ (root @ axes).T
    correlation = np.array([goal + share[1] * gap, goal - share[0] * gap])

    ratio = np.log(deviation[0] / deviation[1])
    ratio -= ratio.mean()
    ratio *= _noise_share(max(width - 3, 0) * noise / 2, ratio @ ratio)  # James and Stein.
    deviation = deviation * np.exp(np.outer([-share[1], share[0]], ratio))
    return list(correlation * deviation[:, :, None] * deviation[:, None])


def _noise_share(noise: float, observed: float) -> float:
    return noise / observed if observed > noise else float(noise > 0)


def _prior_dof(
    own: list[np.ndarray], sides: list[Gaussians], pooled: tuple[np.ndarray, ...], steady: list[np.ndarray]
) -> float:
    """How many cells the pooled covariance is worth to a class: the fewer, the more the classes really differ."""
    width, excess, total = len(steady[0]), 0.0, 1e-9
    for raw, side, centre, metric in zip(own, sides, pooled, steady, strict=True):
        whitened = np.linalg.inv(metric) @ (raw - centre)
        squares = np.einsum("cij,cji->c", whitened, whitened)
        excess += side.dof @ squares - max(int(np.count_nonzero(side.dof)) - 1, 0) * width * (width + 1)
        total += side.dof.sum()
    return (width + 1) * (1 + width / max(float(excess / total), 1e-9))


def _graphical_lasso(covariance: np.ndarray, dof: float) -> np.ndarray:
    """The penalty is on the correlations, at the usual rate of sqrt(log(features) / cells)."""
    from sklearn.covariance import graphical_lasso
    from sklearn.exceptions import ConvergenceWarning

    deviation = np.sqrt(covariance.diagonal())
    if len(deviation) == 1 or not deviation.all():
        return covariance
    scale, penalty, most = np.outer(deviation, deviation), np.sqrt(np.log(len(deviation)) / dof), 200
    # Friedman, Hastie and Tibshirani penalise the diagonal too, which keeps collinear features within reach.
    start = covariance / scale + penalty * np.eye(len(deviation))
    try:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            sparse, _, steps = graphical_lasso(
                start, penalty, tol=1e-3, enet_tol=1e-7, max_iter=most, return_n_iter=True
            )
    except FloatingPointError as error:
        raise ValueError(
            f"The graphical lasso failed, as features are nearly collinear. Use {option('covariance', 'shrinkage')}."
        ) from error
    if steps == most:
        warn(f"The graphical lasso did not converge in {most} steps. Try {option('covariance', 'shrinkage')}.")
    return sparse * scale / (1 + penalty)
