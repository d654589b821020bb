"""A result and its record are written together, under names that last, and read only by a release that knows them."""

import json
import sys

import anndata as ad
import numpy as np
import pytest
from stored import save
from studies import corrected, fitted, skewed

import condo_sc as cs
from condo_sc._anndata import writer
from condo_sc._models import MODELS


@pytest.fixture
def adata():
    return skewed().adata


@pytest.mark.parametrize("key", [None, "layer"])
def test_an_interrupt_at_any_line_leaves_both_or_neither(adata, key):
    outcomes, correction = set(), fitted(adata)
    for stop in range(1000):
        data, lines = adata.copy(), iter(range(stop))

        def trace(frame, event, _, lines=lines):
            if event == "line" and next(lines, None) is None:
                raise KeyboardInterrupt
            return trace if frame.f_code in (writer.Result.write.__code__, writer._assign.__code__) else None

        sys.settrace(trace)
        try:
            cs.pp.apply(data, correction, key_added=key)
        except KeyboardInterrupt:
            written = key in data.layers if key else not np.array_equal(data.X, adata.X)
            outcomes.add((written, bool(data.uns), bool(len(data.varm))))
        else:
            break
        finally:
            sys.settrace(None)
    assert (False, False, False) in outcomes
    assert outcomes <= {(False, False, False), (True, True, True)}


@pytest.mark.parametrize("key", [".", "..", "a\\b", "a/b", "", "zarr.json"])
def test_a_name_that_cannot_be_saved_is_refused(adata, key):
    with pytest.raises(ValueError, match="could not be saved"):
        cs.pp.correct(adata, "batch", "type", target="t", key_added=key)


@pytest.mark.parametrize("key", ["pca", "neighbors", "type_colors", "mine"])
def test_a_record_takes_no_name_that_others_use(adata, key):
    adata.varm["mine_scale"] = np.zeros((30, 2))
    cs.pp.correct(adata, "batch", "type", target="t", key_added=key)
    adata.uns[key] = {"written by": "another tool"}
    assert len(cs.get.parameters(adata, key)) == 30
    assert not adata.varm["mine_scale"].any()


def test_correcting_corrected_values_warns_wherever_they_go(adata):
    correction = fitted(adata)
    cs.pp.apply(adata, correction)
    for output in ({"key_added": "again"}, {"out": True}):
        with pytest.warns(UserWarning, match="already corrected"):
            cs.pp.apply(adata, correction, **output)


def test_raw_that_would_hide_the_result_is_named(adata):
    adata.raw = adata.copy()
    cs.pp.correct(adata, "batch", "type", target="t", key_added="layer")
    with pytest.warns(UserWarning, match="use_raw=False"):
        cs.pp.correct(adata, "batch", "type", target="t")


def test_a_record_holds_no_empty_list(adata, tmp_path):
    cs.pp.correct(adata, "batch", [], target="t")
    assert adata.uns["condo"]["other_batches"] == adata.uns["condo"]["confounder_keys"] == ""
    assert cs.Correction.from_anndata(ad.experimental.read_lazy(save(adata, tmp_path / "a.h5ad"))).confounder_keys == ()


@pytest.mark.parametrize("kind", ["location-scale", "affine", "shift", "local"])
def test_an_unknown_kind_is_refused(adata, tmp_path, kind):
    cs.pp.correct(adata, "batch", "type", target="t", transform_type=kind)
    cs.Correction.from_anndata(adata).save(tmp_path / "a.npz")
    arrays = dict(np.load(tmp_path / "a.npz"))
    header = json.loads(arrays["header"].tobytes())
    header["options"]["transform_type"] = adata.uns["condo"]["options"]["transform_type"] = "spline"
    np.savez(tmp_path / "b.npz", **arrays | {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)})
    for read in (lambda: cs.Correction.load(tmp_path / "b.npz"), lambda: cs.Correction.from_anndata(adata)):
        with pytest.raises(ValueError, match=r"unknown kind 'spline'.*Upgrade"):
            read()


@pytest.mark.parametrize("model", ["gp", "linear", "mixture"])
@pytest.mark.parametrize("kind", ["location-scale", "affine"])
def test_a_model_gives_the_same_result_under_another_name(monkeypatch, model, kind):
    adata = cs.datasets.simulate(400, 8, age=True, sparse=False)
    monkeypatch.setitem(MODELS, "alias", MODELS[model])
    results = [
        corrected(adata, ["cell_type", "age"], target="v1", model=name, transform_type=kind)
        for name in (model, "alias")
    ]
    np.testing.assert_array_equal(*results)


def test_the_adapter_takes_its_arguments_by_name():
    x, y = np.random.default_rng(0).normal(size=(2, 50, 3))
    np.testing.assert_array_equal(
        cs.ConDoAdapter().fit_transform(X_source=x, X_target=y), cs.ConDoAdapter().fit(x, y).transform(x)
    )
    assert list(cs.ConDoAdapter().set_output(transform="pandas").fit_transform(x, y)) == ["x0", "x1", "x2"]


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_mudata_is_shown_the_line_that_hands_its_columns_down(adata):
    try:
        import mudata
    except TypeError:
        pytest.skip("this mudata cannot be imported with this anndata")
    obs, expected = adata.obs.copy(), corrected(adata)
    mdata = mudata.MuData({"rna": ad.AnnData(adata.X, obs[[]], adata.var)})
    mdata.obs[["batch", "type"]] = obs
    with pytest.raises(TypeError, match=r"push_obs.*mdata\['rna'\]"):
        corrected(mdata)
    with pytest.raises(KeyError, match=r"mdata.push_obs\(columns=\['batch'\]\)"):
        corrected(mdata["rna"])
    mdata.push_obs(columns=["batch", "type"])
    np.testing.assert_allclose(corrected(mdata["rna"]), expected)


@pytest.mark.parametrize(
    "call",
    [
        lambda data: cs.pp.correct(data, "batch", "cell_type", key_added="reads"),
        lambda data: cs.pp.correct(data, "batch", "cell_type", out="layers.reads"),
        lambda data: cs.pp.integrate(data, "batch", layer_added="reads"),
        lambda data: cs.pp.map_query(data, cs.Reference.from_anndata(data, "cell_type"), key_added="reads"),
        lambda data: cs.pp.log_intensities(data, key_added="reads"),
    ],
)
def test_no_result_replaces_a_layer_of_raw_counts(call):
    data = cs.datasets.simulate(300, 60)
    data.layers["reads"] = counts = np.random.default_rng(0).poisson(3, data.shape)
    before = list(data.uns), list(data.obs), list(data.obsm)
    with pytest.raises(ValueError, match=r"'layers\.reads' are whole numbers.*another name"):
        call(data)
    assert data.layers["reads"] is counts
    assert (list(data.uns), list(data.obs), list(data.obsm)) == before


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_counts_that_are_read_or_were_corrected_and_other_layers_are_replaced():
    data = cs.datasets.simulate(300, 60)
    data.layers["reads"] = np.random.default_rng(0).poisson(3, data.shape)
    data.layers["logs"], data.layers["text"] = data.X.copy(), np.full(data.shape, "a")
    for key in ("new", "new", "logs", "text", "reads"):
        earlier = data.layers.get(key)
        cs.pp.correct(data, "batch", "cell_type", layer="reads", key_added=key, transform_type="counts")
        assert data.layers[key] is not earlier
