import numpy as np
import pytest

from condo_sc._stats.genes import top_genes, variable_genes
from condo_sc._stats.regress import basis_of, indicators, slopes_within
from condo_sc._stats.shrink import shrink, shrink_lightly
from condo_sc._stats.trend import Estimate, Trend


@pytest.mark.parametrize(("build", "shape"), [(Trend.by_rank, (6000,)), (Trend.by_root, (3, 2000))])
def test_a_trend_finds_a_curve_under_noise(build, shape):
    rng = np.random.default_rng(0)
    level, weights = rng.uniform(0, 4, shape), rng.uniform(0.5, 2, shape)
    trend, values = build(level), np.sin(level) + rng.normal(size=shape)
    for found in (trend.mean(values, weights).value, trend.ratio(values * weights, weights)):
        assert np.abs(found - np.sin(level)).mean() < 0.1


def test_shrinking_nears_the_bayes_risk_and_knows_its_error():
    rng = np.random.default_rng(0)
    level = rng.uniform(0, 1, 5000)
    truth = rng.normal(2 * level, 0.5)
    raw = Estimate(rng.normal(truth), np.ones(5000))
    found = shrink(raw, Trend.by_rank(level))
    risk = 0.25 / (0.25 + 1)
    assert np.mean((found.value - truth) ** 2) == pytest.approx(risk, rel=0.15)
    assert found.variance.mean() == pytest.approx(risk, rel=0.3)
    assert risk < np.mean((shrink_lightly(raw) - truth) ** 2) < 0.6


def test_three_genes_are_not_shrunk():
    raw = Estimate(np.array([0.0, 1, 5]), np.ones(3))
    np.testing.assert_array_equal(shrink(raw, Trend.by_rank(raw.value)).value, raw.value)
    np.testing.assert_array_equal(shrink_lightly(raw), raw.value)


def test_slopes_within_groups_are_a_ridge_regression_with_free_intercepts():
    rng = np.random.default_rng(0)
    groups, weights = rng.integers(3, size=40), rng.uniform(1, 5, 40)
    predictors, values = rng.normal(size=(40, 2)), rng.normal(size=(40, 4))
    root = np.sqrt(weights)[:, None]
    design = np.vstack([root * np.c_[predictors, indicators(groups)], np.eye(2, 5)])
    expected = np.linalg.lstsq(design, np.vstack([root * values, np.zeros((2, 4))]))[0][:2]
    np.testing.assert_allclose(slopes_within(groups, predictors, values, weights), expected)


def test_a_basis_has_the_rank_of_its_columns():
    columns = np.c_[indicators(np.arange(12) % 3), indicators(np.arange(12) % 2)]
    basis = basis_of(columns)
    assert basis.shape == (12, 4)
    np.testing.assert_allclose(basis @ basis.T @ columns, columns, atol=1e-12)


def test_genes_are_chosen_in_their_own_order_and_a_rare_marker_is_among_them():
    assert list(top_genes(np.array([1.0, 3, 1, 5]), 3)) == [0, 1, 3]
    mean = np.linspace(0.01, 5, 10_000)
    variance = mean.copy()
    variance[[1200, 51]] *= 4, 0
    chosen = variable_genes(mean, variance)
    assert {1200, 9999} <= set(chosen)
    assert 51 not in chosen
