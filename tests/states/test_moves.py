"""The posterior, against one Gaussian of all the pieces that is written out in full."""

import numpy as np
import pytest
from scipy.stats import multivariate_normal

from condo_sc._states.conditions import condition_design, kept_effects
from condo_sc._states.moves import Pieces, Posterior
from condo_sc._states.prior import Prior
from condo_sc._stats.gaussians import EFFECTIVE_AXES

BATCHES, STATES, AXES, FLAT = 4, 5, 3, 1e6


def problem(seed):
    rng = np.random.default_rng(seed)
    pieces = Pieces(rng.uniform(1, 50, (BATCHES, STATES)), rng.normal(size=(BATCHES, STATES, AXES)), np.ones(BATCHES))
    prior = Prior(rng.uniform(0.1, 1, BATCHES), rng.normal(size=(BATCHES, 2)), rng.uniform(0.3, 2, (2, 2)))
    return pieces, prior, 2 * rng.normal(size=(STATES, AXES))


def in_full(pieces, prior, near):
    own, *shared = prior.over(near)
    moves = np.kron(np.diag(prior.own), own)
    moves += sum(np.kron(np.outer(factor, factor), one) for factor, one in zip(prior.factors.T, shared, strict=True))
    states = np.tile(FLAT * np.eye(STATES), BATCHES)
    whole = moves + np.tile(states, (BATCHES, 1)) + np.diag(1 / pieces.precision.ravel())
    return states, moves, whole, pieces.means.reshape(-1, AXES)


@pytest.mark.parametrize("seed", range(3))
def test_states_moves_and_covariance_are_the_conditional_ones(seed):
    found, (states, moves, whole, means) = Posterior(*problem(seed)), in_full(*problem(seed))
    np.testing.assert_allclose(found.states, states @ np.linalg.solve(whole, means), atol=1e-3)
    np.testing.assert_allclose(found.moves.reshape(-1, AXES), moves @ np.linalg.solve(whole, means), atol=1e-3)
    expected = FLAT * np.eye(STATES) - states @ np.linalg.solve(whole, states.T)
    np.testing.assert_allclose(found.covariance, expected, atol=2e-3)


def test_the_evidence_compares_priors_as_the_marginal_likelihood_does():
    (pieces, prior, near), found, expected = problem(0), [], []
    for one in (prior, prior.times([[0.1, 5], [2, 0.3]])):
        whole, means = in_full(pieces, one, near)[2:]
        found.append(Posterior(pieces, one, near).evidence)
        expected.append(EFFECTIVE_AXES * multivariate_normal(cov=whole).logpdf(means.T).mean())
    assert np.diff(found) == pytest.approx(np.diff(expected), abs=0.02)


def test_states_of_one_batch_each_move_nothing():
    pieces, prior, near = problem(0)
    counts = pieces.counts * (np.arange(STATES) % BATCHES == np.arange(BATCHES)[:, None])
    np.testing.assert_allclose(Posterior(pieces._replace(counts=counts), prior, near).moves, 0, atol=1e-5)


def test_batches_that_were_made_alike_share_a_factor():
    rng, site = np.random.default_rng(0), np.arange(8) % 2
    gaps = rng.normal(size=(2, 500))[site] + 0.3 * rng.normal(size=(8, 500))
    gaps -= gaps.mean(axis=0)
    for columns in ([], [site]):
        prior = Prior.of(gaps @ gaps.T / 500, np.full(8, 200), columns)
        assert np.array_equal(prior.factors @ prior.factors.T > 0, site == site[:, None])
        assert prior.own == pytest.approx(0.09, abs=0.06)


@pytest.mark.parametrize("seed", range(3))
def test_a_gap_between_chemistries_hides_no_condition_and_is_not_kept(seed):
    rng, treated = np.random.default_rng(seed), np.repeat([0, 1], 4)
    effect, gap = rng.normal(0, 0.5, 40), rng.normal(0, 3, 40)
    moves = np.outer(treated, effect) + np.outer([0, 0, 0, 1, 0, 1, 1, 1], gap) + rng.normal(0, 0.1, (8, 40))
    kept = kept_effects(moves[:, None], np.full((8, 1), 100.0), np.arange(8), condition_design([treated]))[:, 0]
    assert np.linalg.norm(kept[4] - kept[0] - effect) < 0.5 * np.linalg.norm(effect)


def test_a_condition_is_kept_in_the_states_where_it_exceeds_the_batches():
    rng, level = np.random.default_rng(0), np.arange(10) % 2
    effect = np.outer(level - 0.5, 4 * rng.normal(size=200))
    moves = rng.normal(size=(10, 2, 200)) + np.stack([effect, 0 * effect], axis=1)
    kept = kept_effects(moves, np.full((10, 2), 50.0), np.arange(10), condition_design([level]))
    assert np.square(kept[:, 0] - effect).mean() < 0.05 * np.square(effect).mean()
    assert np.square(kept[:, 1]).mean() < 0.01  # Its plain estimate has a mean square of 0.1.
