"""The closed form, against a numerical minimiser of equation 17."""

from itertools import product

import numpy as np
import pytest
from scipy.optimize import minimize
from studies import PAPER, annotate, fitted

from condo_sc._fit.location_scale.compare import Comparison, compare, settle
from condo_sc._fit.location_scale.detection import Lift
from condo_sc._fit.location_scale.parameters import Bounds, solve
from condo_sc._fit.location_scale.sums import Settings
from condo_sc._matrix.memory import InMemory
from condo_sc._models.conditional import Conditional, observe
from condo_sc._summary.summary import Summary


def minimiser(weights, ms, vs, mt, vt):
    def divergence(parameters):
        a, b = np.exp(parameters[0]), parameters[1]
        return weights @ (np.log(vt / (a**2 * vs)) + (a**2 * vs + (a * ms + b - mt) ** 2) / vt)

    log_scale, shift = minimize(divergence, [0, 0], method="Nelder-Mead", options={"xatol": 1e-10, "fatol": 1e-14}).x
    return np.exp(log_scale), shift


def exactly_known(mean, variance):
    n, mean, variance = np.full((len(mean), 1), 1e12), mean[:, None], variance[:, None]
    return Conditional(n, mean, variance, n * variance, n, n, n, n * mean, n * (mean**2 + variance))


@pytest.mark.parametrize("seed", range(20))
def test_the_closed_form_is_the_minimum(seed):
    rng = np.random.default_rng(seed)
    n_strata = rng.integers(1, 8)
    weights, (ms, mt) = rng.dirichlet(np.ones(n_strata)), 3 * rng.normal(size=(2, n_strata))
    vs, vt = np.exp(rng.normal(size=(2, n_strata)))
    comparison = Comparison.view(compare(exactly_known(ms, vs), exactly_known(mt, vt), weights, Settings()))
    settle(comparison, (1, 1), keep_zeros=False)
    result = solve(comparison, Settings(), Bounds(False, np.inf, np.zeros(1)), Lift.none(1), 1.0, scaled=True)
    np.testing.assert_allclose(
        np.r_[result.scale, result.shift], minimiser(weights, ms, vs, mt, vt), rtol=1e-5, atol=1e-6
    )


def observed(rng, sizes):
    """Genes of all rates of detection, of which one is constant, one is silent and one was never measured."""
    groups = np.repeat(np.arange(len(sizes)), sizes)
    values = rng.gamma(3, size=(len(groups), 41)) * (rng.random((len(groups), 41)) < np.linspace(0.02, 1.2, 41))
    values[rng.random(values.shape) < 0.1] = np.nan
    values[:, :3] = 0.1, 0, np.nan
    return observe(Summary.whole(np.array(sizes), InMemory(values).moments(groups, len(sizes))))


@pytest.mark.parametrize("choices", list(product([False, True], repeat=4)))
def test_a_compiled_comparison_equals_a_plain_one(choices):
    rng = np.random.default_rng(0)
    sides, prior = (observed(rng, [30, 1, 0, 9, 2, 7]), observed(rng, [20, 5, 4, 1, 40, 7])), np.r_[rng.random(5), 0]
    plain, compiled = (compare(*sides, prior, Settings(*choices), compiled) for compiled in (False, True))
    np.testing.assert_allclose(compiled, plain, rtol=1e-10, atol=1e-13)
    assert not np.isnan(compiled).any()
    assert not Comparison.view(compiled).source.between[:3].any()


@pytest.mark.parametrize("prior", ["product", "source", "target", "sum"])
def test_each_prior_weighs_strata_that_disagree_as_the_paper_says(prior):
    rng = np.random.default_rng(0)
    sizes = np.array([[9000, 2000, 3000], [2000, 8000, 5000]])
    means, deviations = np.array([[0, 3, 5], [1, 9, 4]]), np.array([[1, 2, 0.7], [2, 1, 3]])
    batch, kind = (np.repeat(index.ravel(), sizes.ravel()) for index in np.indices(sizes.shape))
    x = rng.normal(means[batch, kind], deviations[batch, kind])
    adata = annotate(x[:, None], batch=np.array(["s", "t"])[batch], type=kind.astype(str))
    groups = adata.obs.assign(x=x).groupby(["batch", "type"])["x"]
    (ms, mt), (vs, vt) = groups.mean().unstack().to_numpy(), groups.var().unstack().to_numpy()
    s, t = sizes / sizes.sum(axis=1, keepdims=True)
    weights = {"product": np.sqrt(s * t), "source": s, "target": t, "sum": s + t}[prior]
    correction = fitted(adata, prior=prior, **PAPER)
    expected = minimiser(weights, ms, vs, mt, vt)
    np.testing.assert_allclose([correction.scale.iloc[0, 0], correction.shift.iloc[0, 0]], expected, rtol=0.01)


def test_no_confounder_matches_means_and_variances():
    rng = np.random.default_rng(0)
    s, t = rng.gamma(2, size=(40, 5)), rng.normal(3, 2, size=(70, 5))
    correction = fitted(annotate(np.vstack([s, t]), batch=["s"] * 40 + ["t"] * 70), [], **PAPER)
    scale = t.std(axis=0, ddof=1) / s.std(axis=0, ddof=1)
    np.testing.assert_allclose(correction.scale["s"], scale)
    np.testing.assert_allclose(correction.shift["s"], t.mean(axis=0) - scale * s.mean(axis=0))


@pytest.mark.parametrize("shrink", [False, True])
def test_a_precise_stratum_counts_for_more(shrink):
    """The gap is 1 in a stratum that is measured well, and 3 in one that has a hundred times the variance."""
    rng = np.random.default_rng(0)
    batch, noisy = np.repeat(["s", "t"], 4000), np.tile([False, True], 4000)
    x = rng.normal((batch == "t") * np.where(noisy, 3, 1), np.where(noisy, 10, 1))
    correction = fitted(annotate(x[:, None], batch=batch, type=noisy), shrink=shrink)
    assert correction.shift.iloc[0, 0] == pytest.approx(1.02, abs=0.1)
