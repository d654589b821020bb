"""The affine map by KL divergence, for all sources."""

import numpy as np

from ..._maps.affine import Affine
from ..._matrix.threads import serial_blas
from ..._utils.messages import inform, listing, option, warn
from ..linking import link
from ..location_scale.fit import fit_location_scale, tiny_sources
from ..minimise import warn_unconverged
from ..study import Study
from .gaussians import Gaussians, covariance_classes, estimate_gaussians
from .solve import Solution, solve_affine


def fit_affine(study: Study) -> Affine:
    design, width = study.design, len(study.columns)
    missing = sum(part.missing.sum(axis=0) for one in study.summaries for part in (one.moments, one.outside))
    if len(patchy := study.columns[missing > 0]):
        raise ValueError(
            f"An affine map mixes features and cannot skip NaN, which is in column {listing(patchy, 5)}. "
            f"Impute the missing values, or use {option('transform_type', 'location-scale')}."
        )
    tiny, mixed = tiny_sources(design), mixable(study)
    identity = np.tile(np.eye(width), (len(tiny), 1, 1))
    result = Affine(identity, np.zeros((len(tiny), width)), np.arange(width), bool(study.options.nonnegative))
    if not mixed.all():
        inform(f"{(~mixed).sum():,} features are constant in some batch, so they get a scale and a shift of their own.")
        apart = fit_location_scale(study.take(np.flatnonzero(~mixed)))
        result.matrix[:, ~mixed, ~mixed], result.shift[:, ~mixed] = apart.scale, apart.shift
    elif tiny.any():
        names = listing(np.array(design.batches[1:])[tiny])
        warn(f"Too few cells can be compared to learn a matrix for batch {names}, so only a shift is applied there.")
    if mixed.any():
        classes = covariance_classes(design, study.options.family)
        with serial_blas():
            solutions = _solve_all(estimate_gaussians(study.take(np.flatnonzero(mixed)), classes), study, classes, tiny)
        for batch, solution in solutions.items():
            result.matrix[batch - 1][np.ix_(mixed, mixed)] = solution.matrix
            result.shift[batch - 1, mixed] = solution.shift * study.summaries[batch].present[mixed]
        stuck = (design.batches[batch] for batch, solution in solutions.items() if not solution.converged)
        warn_unconverged(stuck, f"{option('model', 'linear')} has a closed form.")
    return result


def mixable(study: Study) -> np.ndarray:
    """Which features vary in the target, and in every source that is large enough to tell."""
    varies = np.ones(len(study.columns), bool)
    for batch in np.flatnonzero(np.r_[True, ~tiny_sources(study.design)]):
        own, sizes = study.summaries[batch].moments, study.summaries[batch].sizes
        spread = np.sqrt(own.m2.sum(axis=0) / sizes.sum()) + np.ptp(own.mean, axis=0)
        some_zero = (own.nonzero < sizes[:, None]).any(axis=0) & own.nonzero.any(axis=0)
        varies &= some_zero | (spread > 1e-11 * np.abs(own.mean).max(axis=0))
    return varies


def _solve_all(sides: list[Gaussians], study: Study, classes: np.ndarray, tiny: np.ndarray) -> dict[int, Solution]:
    design, options, pool = study.design, study.options, sides[0]

    def solve(batch: int, reference: np.ndarray) -> Solution:
        side = sides[batch]
        prior = design.weights(batch, reference) * (side.cells > 0) * (pool.cells > 0)
        prior /= prior.sum()
        if tiny[batch - 1]:
            return Solution(np.eye(side.mean.shape[1]), prior @ (pool.mean - side.mean))
        return solve_affine(side, pool, prior, classes, options)

    def join(batch: int, solution: Solution) -> None:
        nonlocal pool
        pool = pool.joined(sides[batch].mapped(solution.matrix, solution.shift))

    # Strata that the target lacks tie the sources to each other, which takes a second turn against all.
    lacking = (design.cover[0] == 0) & ((design.cover > 0).sum(axis=0) > 1)
    again = np.flatnonzero(design.cover[:, lacking].any(axis=1)).tolist()
    # The graphical lasso changes the warning filters, which threads share.
    return link(
        design, solve, join, again=again, n_jobs=1 if options.covariance == "graphical-lasso" else options.n_jobs
    )
