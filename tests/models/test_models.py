import numpy as np
import pandas as pd
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel
from sklearn.linear_model import Ridge
from studies import annotate, corrected, distort, fitted, rmse

from condo_sc._design.design import build_design
from condo_sc._design.labels import Labels
from condo_sc._fit.options import Options
from condo_sc._matrix import wrap
from condo_sc._models import MODELS
from condo_sc._models.conditional import observe
from condo_sc._stats.kernels import LENGTH_SCALES
from condo_sc._summary.summary import summarise


def conditional(values, model, prior="sum", **confounders):
    """The model of one batch, its strata's confounder values, and its raw and fitted distributions."""
    table = pd.concat([pd.DataFrame(confounders)] * 2, ignore_index=True)
    batches = Labels.from_column(pd.Series(np.repeat(["t", "s"], len(values)), name="batch"))
    design = build_design(batches, table, "s", "t", Options(model=model, prior=prior).layout)
    observed = observe(summarise(wrap(np.vstack([values, values]), 1), design)[0])
    estimator = MODELS[model].build(design)[0]
    return estimator, design.strata, observed, estimator(observed)


@pytest.fixture(scope="module")
def curves():
    rng = np.random.default_rng(0)
    z = np.sort(rng.uniform(0, 8, 120))
    signal = np.c_[np.sin(z), 4 * z + 1, np.sin(2.5 * z), np.maximum(z - 5, 0) ** 2]
    return z, signal + rng.normal(size=signal.shape) * [0.3, 2, 0.2, 0.5]


@pytest.mark.parametrize("gene", range(4))
def test_the_gp_is_scikit_learns_at_the_same_hyperparameters(curves, gene):
    z, values = curves
    model, strata, observed, result = conditional(values, "gp", z=z)
    choice = model.smoother(observed.mean, observed.residual.sum(axis=0), observed.seen.sum(axis=0))
    kernel = ConstantKernel(1e6) + ConstantKernel(choice.ratio[gene]) * RBF(LENGTH_SCALES[choice.candidate[gene]])
    theirs = GaussianProcessRegressor(kernel, alpha=1, optimizer=None).fit(strata.position, values[:, gene])
    np.testing.assert_allclose(result.mean[:, gene], theirs.predict(strata.position), atol=2e-3)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("gene", range(4))
def test_the_gp_agrees_with_one_that_scikit_learn_tunes(curves, gene):
    z, values = curves
    result = conditional(values, "gp", z=z)[3]
    theirs = GaussianProcessRegressor(1.0 * RBF() + WhiteKernel(0.1), normalize_y=True).fit(z[:, None], values[:, gene])
    noise = np.sqrt(theirs.kernel_.k2.noise_level) * values[:, gene].std()
    assert rmse(result.mean[:, gene], theirs.predict(z[:, None])) < 0.12 * noise
    assert np.sqrt(result.variance[:, gene].mean()) == pytest.approx(noise, rel=0.05)


def test_each_gene_has_its_own_length_scale(curves):
    model, _, observed, _ = conditional(curves[1], "gp", z=curves[0])
    choice = model.smoother(observed.mean, observed.residual.sum(axis=0), observed.seen.sum(axis=0))
    slow, straight, fast, _ = np.take(LENGTH_SCALES, choice.candidate)
    assert straight > slow > fast


@pytest.mark.parametrize("n_cells", [400, 20_000])
def test_the_gps_noise_follows_the_confounder(n_cells):
    rng = np.random.default_rng(0)
    z = rng.uniform(0, 8, n_cells)
    _, strata, _, result = conditional(rng.normal(4 * z, z + 1)[:, None], "gp", z=z)
    ratio = np.sqrt(result.variance[:, 0]) / (strata.values["z"] + 1)
    assert np.abs(np.log(ratio)).mean() < 0.15


def test_the_linear_model_is_a_ridge_regression():
    rng = np.random.default_rng(0)
    z = rng.normal(size=(60, 3))
    values = (z @ [1, -0.8, 0.6] + rng.normal(size=60))[:, None]
    model, strata, observed, result = conditional(values, "linear", **{f"z{i}": z[:, i] for i in range(3)})
    ratio = model.smoother(observed.mean, np.zeros(1), np.full(1, 60.0)).ratio[0]
    theirs = Ridge(alpha=1 / ratio).fit(strata.position, observed.mean[:, 0])
    np.testing.assert_allclose(result.mean[:, 0], theirs.predict(strata.position), atol=1e-9)


def test_the_mixture_multiplies_experts_for_a_combination_that_it_never_saw():
    rng = np.random.default_rng(0)
    sex, site = np.repeat([["f", "f", "m"], ["x", "y", "x"]], 5000, axis=1)
    values = rng.normal(2.0 * (sex == "m") + 3.0 * (site == "y"))[:, None]
    table = pd.DataFrame({"sex": [*sex, *["m"] * 9, "f"], "site": [*site, *["y"] * 9, "x"]})
    batches = Labels.from_column(pd.Series(["t"] * 15_000 + ["s"] * 10, name="batch"))
    design = build_design(batches, table, "s", "t", Options(model="mixture").layout)
    observed = observe(summarise(wrap(np.vstack([values, values[:10]]), 1), design)[0])
    result = MODELS["mixture"].build(design)[0](observed)
    experts = [values[sex == "m"], values[site == "y"]]
    precision = np.array([1 / expert.var() for expert in experts])
    assert result.mean[-1, 0] == pytest.approx(precision @ [e.mean() for e in experts] / precision.sum(), rel=0.01)
    assert result.variance[-1, 0] == pytest.approx(1 / precision.sum(), rel=0.01)


def ageing(n_cells, rng, extra=0):
    batch = np.repeat(["t", "s"], n_cells)
    age = rng.uniform(0, 6, 2 * n_cells) + 3 * (batch == "s")
    kind = rng.random(2 * n_cells) < np.where(batch == "s", 0.8, 0.2)
    truth = np.outer(age, rng.normal(size=20)) + np.outer(kind, 2 * rng.normal(size=20))
    noise = {f"z{i}": rng.normal(size=2 * n_cells) for i in range(extra)}
    return distort(truth + rng.normal(size=truth.shape), rng, batch=batch, age=age, type=kind, **noise)


@pytest.mark.parametrize("prior", ["product", "source", "target", "sum"])
@pytest.mark.parametrize("model", ["gp", "linear", "mixture"])
def test_every_model_and_prior_recovers_a_map_under_mixed_confounders(model, prior):
    adata, truth, *_ = ageing(2000, np.random.default_rng(1))
    assert rmse(corrected(adata, ["type", "age"], model=model, prior=prior), truth) < 0.15
    assert rmse(corrected(adata, []), truth) > 1


@pytest.mark.parametrize(("extra", "n_cells"), [(1, 3000), (3, 500), (8, 3000)])
@pytest.mark.parametrize("model", ["gp", "linear"])
def test_further_continuous_confounders_do_little_harm(model, extra, n_cells):
    adata, truth, *_ = ageing(n_cells, np.random.default_rng(2), extra)
    assert rmse(corrected(adata, list(adata.obs.columns[1:]), model=model), truth) < 0.25


@pytest.mark.parametrize("model", ["gp", "linear", "mixture"])
def test_missing_values_are_ignored_by_every_model(model):
    rng = np.random.default_rng(3)
    adata, truth, *_ = ageing(1500, rng)
    holes = rng.random(adata.shape) < 0.2 + 0.3 * adata.obs[["type"]].to_numpy()
    holes[adata.obs["type"] & (adata.obs["batch"] == "t"), 0] = True
    adata.X[holes] = np.nan
    result = corrected(adata, ["type", "age"], model=model)
    np.testing.assert_array_equal(np.isnan(result), holes)
    assert rmse(result, truth) < 0.2


def test_the_gp_does_not_pull_a_rare_level_to_its_batchs_mean():
    rng = np.random.default_rng(0)
    batch, kind = np.repeat([["t", "t", "s", "s"], ["A", "B", "A", "B"]], [200, 6, 6, 200], axis=1)
    values = rng.normal(size=(412, 300)) + 1.0 * (kind == "A")[:, None]
    with pytest.warns(UserWarning, match="Thin overlap|very unbalanced"):
        correction = fitted(
            annotate(values, batch=batch, type=kind, age=rng.random(412)), ["type", "age"], shrink=False
        )
    assert abs((correction.scale["s"] * 0.5 + correction.shift["s"]).mean() - 0.5) < 0.05


@pytest.mark.parametrize(
    ("keys", "model"), [("type", "mixture"), ("age", "gp"), (["age", "type"], "gp"), ([], "mixture")]
)
def test_auto_says_what_it_chose(keys, model, caplog):
    caplog.set_level("INFO", "condo_sc")
    assert fitted(ageing(100, np.random.default_rng(0)).adata, keys).options["model"] == model
    assert f"model={model!r}" in caplog.text


@pytest.mark.parametrize("model", ["gp", "linear"])
@pytest.mark.parametrize("n_sources", [1, 12])
def test_small_sources_beside_a_large_target(model, n_sources):
    rng = np.random.default_rng(0)
    batch = np.r_[["t"] * 200, np.repeat(np.arange(n_sources), 10).astype(str)]
    age = rng.uniform(0, 8, len(batch))
    truth = np.outer(age, rng.normal(size=100)) + rng.normal(size=(len(batch), 100))
    adata, _, scale, _ = distort(truth, rng, batch=batch, age=age)
    assert abs(np.log(fitted(adata, "age", model=model).scale / scale.iloc[:, 1:]).to_numpy().mean()) < 0.08
    assert rmse(corrected(adata, "age", model=model)[200:], truth[200:]) < 0.55


def test_a_gene_that_is_missing_wherever_the_ranges_meet_is_left_alone():
    adata = ageing(300, np.random.default_rng(0)).adata
    adata.X[(adata.obs["batch"] == "t") & (adata.obs["age"] > 1.5), 0] = np.nan
    np.testing.assert_array_equal(corrected(adata, "age")[:, 0], adata.X[:, 0])


@pytest.mark.parametrize("divergence", ["reverse-kl", "forward-kl"])
def test_a_curve_through_a_few_cells_does_not_explode_an_affine_map(divergence):
    rng = np.random.default_rng(0)
    batch = np.r_[["t"] * 200, np.repeat(np.arange(8), 12).astype(str)]
    age = rng.uniform(0, 4, len(batch))
    truth = np.outer(age, rng.normal(size=10)) + rng.normal(size=(len(batch), 10))
    adata = distort(truth, rng, batch=batch, age=age).adata
    assert rmse(corrected(adata, "age", transform_type="affine", divergence=divergence)[200:], truth[200:]) < 0.7
