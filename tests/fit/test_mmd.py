import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy.optimize import minimize
from sklearn.linear_model import LogisticRegression
from variants import batches, draw, pair, rmse, sides

import condo_sc as cs
from condo_sc._fit.mmd import fit, per_gene


def mmd(**options):
    return cs.ConDoAdapter(divergence="mmd", **options)


def equation_18(mapped, target, width):
    def similarity(x, y):
        return np.exp(-0.5 * (((x[:, None] - y) / width) ** 2).sum(axis=2))

    n = len(mapped)
    return (similarity(mapped, mapped).sum() - n) / (n * (n - 1)) - 2 * similarity(mapped, target).mean()


@pytest.mark.parametrize("n_levels", [1, 3])
@pytest.mark.parametrize(("transform_type", "width"), [("location-scale", 1), ("affine", 1), ("affine", 2)])
def test_minimises_equation_18_at_the_bandwidth_of_equation_20(n_levels, transform_type, width):
    rng, level = np.random.default_rng(0), np.arange(120) % n_levels
    source, target = rng.exponential(2, (120, width)) + level[:, None], rng.normal(size=(120, width)) + level[:, None]
    labels = [level.astype(str)] * 2 if n_levels > 1 else []
    result = mmd(transform_type=transform_type, shrink=False).fit_transform(source, target, *labels)
    groups = [(result[level == k], target[level == k]) for k in range(n_levels)]
    bandwidth = np.sqrt(np.mean([(x[:, None] - y) ** 2 for x, y in groups], axis=(0, 1, 2))) * width**0.25

    def loss(point):
        change = point.reshape(width + 1, width)
        return np.mean([equation_18(x + x @ change[1:] + change[0], y, bandwidth) for x, y in groups])

    start = np.zeros(width * (width + 1))
    gaussian = cs.ConDoAdapter(transform_type=transform_type).fit_transform(source, target, *labels)
    best = minimize(loss, start).fun
    before = np.mean([equation_18(gaussian[level == k], y, bandwidth) for k, (_, y) in enumerate(groups)])
    assert loss(start) - best < (0.01 if width == 1 else 0.25) * (before - best)


@pytest.mark.parametrize("transform_type", ["location-scale", "affine"])
def test_outliers_mislead_it_less_than_kl(transform_type):
    adata = pair(mixing=0, n_cells=3000)
    source, target, *labels = sides(adata)
    target[:60] += np.random.default_rng(0).normal(0, 25, (60, 3))
    errors = [
        rmse(adapter.fit_transform(source, target, *labels), adata.layers["truth"][3000:])
        for adapter in (mmd(transform_type=transform_type), cs.ConDoAdapter(transform_type=transform_type))
    ]
    assert errors[0] < errors[1] / 2


@pytest.mark.parametrize("model", ["kernel", "forest"])
@pytest.mark.parametrize(("n_irrelevant", "limit"), [(0, 0.5), (31, 1.0)])
def test_samplers_follow_a_curve(model, n_irrelevant, limit):
    rng = np.random.default_rng(0)
    ages = rng.uniform(4, 8, 300), rng.uniform(0, 8, 400)
    truth, target = (rng.normal(4 * np.maximum(age - 5, 0) ** 2, 1)[:, None] for age in ages)
    confounders = [np.c_[age, rng.normal(size=(len(age), n_irrelevant))] for age in ages]
    assert rmse(mmd(model=model).fit_transform(2 * truth + 5, target, *confounders), truth) < limit


def test_lone_cells_do_not_shrink_the_source():
    rng = np.random.default_rng(0)
    truth, target = rng.normal(size=(2, 1500, 5))
    subjects = rng.integers(1500, size=(2, 1500)).astype(str)
    assert abs(mmd(shrink=False).fit(2 * truth, target, *subjects).scale_.mean() - 0.5) < 0.07


def test_the_seed_decides_and_threads_and_blocks_do_not(monkeypatch):
    rng = np.random.default_rng(0)
    source, target = rng.exponential(size=(2, 5000, 70))
    first = mmd(rng=1, n_jobs=1).fit(source, target).scale_
    monkeypatch.setattr(fit, "_VALUES_PER_READ", 8192 * 30)
    np.testing.assert_array_equal(mmd(rng=1, n_jobs=2).fit(source, target).scale_, first)
    other = mmd(rng=np.random.default_rng(2)).fit(source, target).scale_
    assert 0 < np.abs(other - first).max() < 0.15


def test_shrinkage_lowers_the_error_of_small_samples():
    truth, target = np.random.default_rng(0).normal(size=(2, 12, 500))
    errors = [rmse(mmd(shrink=shrink).fit_transform(2 * truth + 1, target), truth) for shrink in (True, False)]
    assert errors[0] < 0.8 * errors[1]


def test_zeros_are_kept():
    adata = cs.datasets.simulate(1500, 60)
    truth = adata.layers["truth"].toarray()
    before = rmse(adata.X.toarray(), truth)
    pattern = adata.X != 0
    cs.pp.correct(adata, "batch", "cell_type", "v2", "v1", divergence="mmd")
    assert sp.issparse(adata.X)
    assert not adata.X.toarray()[~pattern.toarray()].any()
    assert rmse(adata.X.toarray(), truth) < before / 2
    table = cs.get.parameters(adata)
    assert table.loc[table["status"] == "corrected", "scale_se"].isna().all()


def test_nan_is_skipped_and_stays():
    adata = batches({"t": [1, 1, 1, 0], "s": [1, 1, 1, 3], "u": [0, 0, 1, 5]}, mixing=0)
    holes = np.random.default_rng(0).random(adata.shape) < 0.2
    adata.X[holes] = np.nan
    result = cs.pp.correct(adata, "batch", "kind", target="t", divergence="mmd", out=True)
    np.testing.assert_array_equal(np.isnan(result), holes)
    assert rmse(result[~holes], adata.layers["truth"][~holes]) < 0.25


def test_combinations_that_only_add_up_are_refused():
    source, target = np.random.default_rng(0).normal(size=(2, 90, 2))
    with pytest.raises(ValueError, match="none in common"):
        mmd().fit(source, target, [["a", "x"], ["b", "y"], ["a", "y"]] * 30, [["b", "x"]] * 90)


def test_genes_that_do_not_converge_are_counted(monkeypatch):
    def stuck(values, genes, link, out):
        out.stuck[genes[:2]] = 1

    monkeypatch.setattr(per_gene, "refine", stuck)
    with pytest.warns(UserWarning, match="did not converge for 2 genes"):
        mmd().fit(*sides(pair(mixing=0)))


@pytest.mark.parametrize("width", [2, 7])
def test_different_numbers_of_features(width):
    rng = np.random.default_rng(0)
    (source, z_source), (points, z_target) = draw(rng, 500, [1, 2, 3, 4]), draw(rng, 500, [4, 3, 2, 1])
    matrix = np.eye(3, width) + rng.normal(0, 0.3, (3, width))
    target = pd.DataFrame(points @ matrix + 3).add_prefix("peak")
    adapter = mmd(transform_type="affine").fit(pd.DataFrame(source).add_prefix("gene"), target, z_source, z_target)
    result = adapter.transform(pd.DataFrame(source).add_prefix("gene"))
    assert adapter.matrix_.shape == (width, 3)
    assert rmse(result, source @ matrix + 3) < 0.3
    assert LogisticRegression(max_iter=500).fit(target, z_target).score(result, z_source) > 0.7
    with pytest.raises(ValueError, match=f"from 3 features to {width} has no inverse"):
        adapter.inverse_transform(result)
    with pytest.raises(ValueError, match="must be finite"):
        adapter.transform(source * np.nan)
    with pytest.raises(ValueError, match="must be finite"):
        adapter.fit(source, target.mask(target > 9), z_source, z_target)


def test_different_numbers_of_features_without_confounders():
    rng = np.random.default_rng(0)
    source, target = rng.normal(size=(1000, 4)), rng.normal(size=(1000, 2)) @ [[2, 1], [0, 1]] + 5
    result = mmd(transform_type="affine", nonnegative=False).fit_transform(source, target)
    np.testing.assert_allclose(np.cov(result.T), np.cov(target.T), rtol=0.15)
    np.testing.assert_allclose(result.mean(axis=0), 5, atol=0.2)
