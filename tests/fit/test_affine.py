import anndata as ad
import numpy as np
import pytest
from scipy.optimize import minimize
from variants import pair, rmse, sides

import condo_sc as cs
from condo_sc._fit import minimise
from condo_sc._fit.affine import gaussians
from condo_sc._matrix.memory import InMemory


def affine(**options):
    return cs.ConDoAdapter(transform_type="affine", **options)


@pytest.mark.parametrize("divergence", ["reverse-kl", "forward-kl"])
@pytest.mark.parametrize(("shrink", "tolerance"), [(False, 1e-6), (True, 0.02)])
def test_no_confounder_is_gaussian_optimal_transport(divergence, shrink, tolerance):
    ot = pytest.importorskip("ot")  # Ignores the warnings of its import.
    rng = np.random.default_rng(0)
    source, target = (rng.normal(size=(3000, 4)) @ (2 * np.eye(4) + rng.normal(0, 0.6, (4, 4))) + i for i in (1, 2))
    matrix, shift = ot.gaussian.empirical_bures_wasserstein_mapping(source, target, reg=0)
    adapter = affine(divergence=divergence, shrink=shrink).fit(source, target)
    np.testing.assert_allclose(adapter.matrix_, matrix.T, atol=tolerance)
    np.testing.assert_allclose(adapter.shift_, shift.ravel(), atol=2 * tolerance)


def gaussian_kl(p, q):
    precision, gap = np.linalg.inv(q[1]), p[0] - q[0]
    return np.trace(precision @ p[1]) + gap @ precision @ gap - np.linalg.slogdet(precision @ p[1])[1]


@pytest.mark.parametrize("divergence", ["reverse-kl", "forward-kl"])
@pytest.mark.parametrize("model", ["linear", "mixture"])
def test_agrees_with_a_numerical_minimiser(divergence, model):
    source, target, *labels = sides(pair(mixing=0.3, n_cells=8000))
    source[labels[0] == "b"] *= [1.3, 0.8, 1]  # No map is perfect, so the divergences and the models disagree.
    moments = []
    for values, label in zip((source, target), labels, strict=True):
        groups = [values[label == kind] for kind in "abcd"]
        pooled = sum((len(group) - 1) * np.cov(group.T) for group in groups) / (len(values) - 4)
        moments.append([(group.mean(axis=0), np.cov(group.T) if model == "mixture" else pooled) for group in groups])
    weights = np.sqrt([np.mean(labels[0] == kind) * np.mean(labels[1] == kind) for kind in "abcd"])

    def loss(point):
        a, b = point[:9].reshape(3, 3), point[9:]
        pairs = [((a @ mean + b, a @ spread @ a.T), other) for (mean, spread), other in zip(*moments, strict=True)]
        return weights @ [gaussian_kl(*(both if divergence == "reverse-kl" else both[::-1])) for both in pairs]

    best = minimize(loss, np.r_[np.eye(3).ravel(), np.zeros(3)]).x
    adapter = affine(divergence=divergence, model=model, shrink=False).fit(source, target, *labels)
    np.testing.assert_allclose(np.r_[adapter.matrix_.ravel(), adapter.shift_], best, atol=0.01)


@pytest.mark.parametrize("matrix", [[[1.5, 0.7], [0.7, 1.5]], [[0.05, 1.1], [-1.5, 1.3]]])
def test_figure_of_eight(matrix):
    errors = []
    for seed in range(10):
        rng, upper = np.random.default_rng(seed), np.arange(200) < np.array([[50], [100]])
        angle = rng.uniform(0, 2 * np.pi, (2, 200))
        source, points = np.dstack([np.cos(angle), np.sin(angle) + 2 * upper]) + rng.normal(0, 0.1, (2, 200, 2))
        result = affine().fit_transform(source, points @ matrix + [4, 2], *upper)
        errors.append(rmse(result, source @ matrix + [4, 2]))
    assert np.mean(errors) < 0.21


@pytest.mark.parametrize("model", ["linear", "mixture"])
def test_a_mirror_image_is_not_followed(model):
    source, *rest = sides(pair(mixing=0))
    assert np.linalg.det(affine(model=model).fit(source * [1, 1, -1], *rest).matrix_) > 0


@pytest.mark.parametrize("n_cells", [20, 2000])
def test_what_the_data_leave_open_stays_near_the_identity(n_cells):
    rng, label = np.random.default_rng(0), np.arange(n_cells) % 2 == 0
    source, target = rng.normal(size=(2, n_cells, 40)) + 5 * np.outer(label, np.eye(40)[0])
    matrix = affine().fit(source + 3, target, label, label).matrix_
    assert np.linalg.norm(matrix - np.eye(40)) / np.sqrt(40) < 1.2 / np.sqrt(n_cells)


def test_too_few_cells_without_shrinkage():
    source, target = np.random.default_rng(0).normal(size=(2, 10, 20))
    with pytest.raises(ValueError, match="cannot be inverted"):
        affine(shrink=False).fit(source, target)
    assert np.isfinite(affine(shrink=False, covariance="graphical-lasso").fit(source, target).matrix_).all()


def test_an_embedding_is_corrected_and_recorded():
    adata = pair(mixing=0.2)
    cells = ad.AnnData(obs=adata.obs, obsm={"X_pca": adata.X.astype(np.float32)})
    cs.pp.correct(cells, "batch", "kind", "s", "t", obsm="X_pca", transform_type="affine")
    assert cells.obsm["X_pca"].dtype == np.float32
    assert rmse(cells.obsm["X_pca"], adata.layers["truth"]) < 0.15
    assert cs.Correction.from_anndata(cells).options["covariance"] == "shrinkage"


def test_reading_in_pieces_changes_nothing(monkeypatch):
    data = sides(pair(mixing=0.2))
    whole = affine().fit(*data).matrix_
    monkeypatch.setattr(gaussians, "_VALUES_PER_READ", 300)
    np.testing.assert_allclose(affine().fit(*data).matrix_, whole, atol=1e-6)


@pytest.mark.parametrize("divergence", ["reverse-kl", "mmd"])
def test_many_features_are_refused_before_any_are_read(monkeypatch, divergence):
    monkeypatch.delattr(InMemory, "moments")
    with pytest.raises(ValueError, match=r"up to 500 features.*PCA"):
        affine(divergence=divergence).fit(np.ones((9, 501)), np.ones((9, 501)))


@pytest.mark.parametrize("divergence", ["reverse-kl", "mmd"])
def test_nan_is_refused(divergence):
    source, *rest = sides(pair(mixing=0))
    source[3, 1] = np.nan
    with pytest.raises(ValueError, match="cannot skip NaN"):
        affine(divergence=divergence).fit(source, *rest)


@pytest.mark.parametrize("divergence", ["reverse-kl", "mmd"])
def test_a_solver_that_stops_early_says_so(monkeypatch, divergence):
    monkeypatch.setattr(minimise, "MAX_STEPS", 1)
    source, target, *labels = sides(pair(mixing=0.2))
    source[labels[0] == "b"] *= [3, 0.3, 1]
    with pytest.warns(UserWarning, match="did not converge for batch 'source'"):
        affine(divergence=divergence, shrink=False).fit(source, target, *labels)
