"""The affine map by KL divergence, for all sources."""

from functools import reduce

import numpy as np

from ..._blocks import Matrix
from ..._blocks.threads import run, serial_blas
from ..._report import inform, listing, warn
from ..design import Design
from ..location_scale import fit_location_scale, tiny_sources
from ..maps import Affine
from ..minimise import warn_unconverged
from ..options import Options
from ..survey import Survey
from .gaussians import Gaussians, covariance_classes, estimate_gaussians, own_moments
from .solve import Solution, solve_affine

MAX_FEATURES = 500


def check_width(n_features: int) -> None:
    if n_features > MAX_FEATURES:
        raise ValueError(
            f"An affine map takes up to {MAX_FEATURES} features, and here are {n_features:,}. Run PCA first "
            "(sc.pp.pca) and correct obsm='X_pca', select fewer with genes, or use transform_type='location-scale'."
        )


def fit_affine(matrix: Matrix, survey: Survey, design: Design, options: Options, selected: np.ndarray) -> Affine:
    """`options` are resolved, and `selected` marks the features to correct."""
    columns = np.flatnonzero(selected)
    if len(patchy := columns[survey.moments.missing[:, columns].any(axis=0)]):
        raise ValueError(
            f"An affine map mixes features and cannot skip NaN, which is in column {listing(patchy, 5)}. "
            "Impute the missing values, or use transform_type='location-scale'."
        )
    tiny, mixed = tiny_sources(design), mixable(survey, design, columns)
    n_sources, width = len(tiny), len(columns)
    result = Affine(
        np.tile(np.eye(width), (n_sources, 1, 1)), np.zeros((n_sources, width)), columns, bool(options.nonnegative)
    )
    if not mixed.all():
        inform(f"{(~mixed).sum():,} features are constant in some batch, so they get a scale and a shift of their own.")
        apart = fit_location_scale(survey, design, options, np.isin(np.arange(len(selected)), columns[~mixed]))
        result.matrix[:, ~mixed, ~mixed] = apart.scale[:, columns[~mixed]]
        result.shift[:, ~mixed] = apart.shift[:, columns[~mixed]]
    elif tiny.any():
        names = listing(np.array(design.batches[1:])[tiny])
        warn(f"Too few cells can be compared to learn a matrix for batch {names}, so only a shift is applied there.")
    if mixed.any():
        classes = covariance_classes(design)
        with serial_blas():
            sides = estimate_gaussians(matrix, survey, design, columns[mixed], classes)
            solutions = _link(sides, design, classes, tiny, options)
        for batch, solution in solutions.items():
            result.matrix[batch - 1][np.ix_(mixed, mixed)] = solution.matrix
            result.shift[batch - 1, mixed] = solution.shift * survey.present[batch, columns[mixed]]
        stuck = (design.batches[batch] for batch, solution in solutions.items() if not solution.converged)
        warn_unconverged(stuck, "model='linear' has a closed form.")
    return result


def mixable(survey: Survey, design: Design, columns: np.ndarray) -> np.ndarray:
    """Which of `columns` vary in the target, and in every source that is large enough to tell."""
    varies = np.ones(len(columns), bool)
    for batch in np.flatnonzero(np.r_[True, ~tiny_sources(design)]):
        own, sizes = own_moments(survey, int(batch), columns)
        spread = np.sqrt(own.m2.sum(axis=0) / sizes.sum()) + np.ptp(own.mean, axis=0)
        some_zero = (own.nonzero < sizes[:, None]).any(axis=0) & own.nonzero.any(axis=0)
        varies &= some_zero | (spread > 1e-11 * np.abs(own.mean).max(axis=0))
    return varies


def _link(
    sides: list[Gaussians], design: Design, classes: np.ndarray, tiny: np.ndarray, options: Options
) -> dict[int, Solution]:
    """Map the sources round by round, each onto the target and those that are already mapped."""

    def solve(batches: np.ndarray, pool: Gaussians, references: list[np.ndarray]) -> dict[int, Solution]:
        def one(task: tuple[int, np.ndarray]) -> Solution:
            batch, side = task[0], sides[task[0]]
            prior = design.weights(*task) * (side.cells > 0) * (pool.cells > 0)
            prior /= prior.sum()
            if tiny[batch - 1]:
                return Solution(np.eye(side.mean.shape[1]), prior @ (pool.mean - side.mean))
            return solve_affine(side, pool, prior, classes, options)

        tasks = list(zip(batches, references, strict=True))
        # The graphical lasso changes the warning filters, which threads share.
        n_jobs = 1 if options.covariance == "graphical-lasso" else options.n_jobs
        return dict(zip(batches, run(one, tasks, n_jobs, "Solving"), strict=True))

    pool, solutions = sides[0], dict[int, Solution]()
    for batches in design.rounds:
        solutions |= solve(batches, pool, [np.array([0, *solutions])] * len(batches))
        mapped = (sides[batch].mapped(*solutions[batch][:2]) for batch in batches)
        pool = reduce(Gaussians.joined, mapped, pool)
    # Strata that the target lacks tie the sources to each other, which takes a second turn against all.
    lacking = (design.cover[0] == 0) & ((design.cover > 0).sum(axis=0) > 1)
    again = np.flatnonzero(design.cover[:, lacking].any(axis=1))
    return solutions | solve(again, pool, [design.others(int(batch)) for batch in again])
