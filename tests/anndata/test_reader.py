"""Every entry point reads values, labels and genes alike."""

import anndata as ad
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from reads import cells, from_seurat, halves, logged, per, scaled
from stored import assert_same, dense

import condo_sc as cs

DESIGN = "batch", "type", "b1", "b0"
pytestmark = pytest.mark.filterwarnings("ignore:Label .* seem to differ")


@pytest.fixture
def adata():
    return logged(cells())


@pytest.fixture(scope="module")
def reference():
    return cs.Reference.from_anndata(halves(logged(cells()))[0], "type")


CALLS = {
    "correct": lambda a, **o: cs.pp.correct(a, *DESIGN, out=True, **o),
    "integrate": lambda a, **o: cs.pp.integrate(a, "batch", n_comps=5, copy=True, **o).obsm["X_condo"],
    "match": lambda a, **o: cs.pp.match(a, "batch", copy=True, **o).obs["condo_state_confidence"].to_numpy(),
    "labels": lambda a, **o: cs.metrics.labels(a, "batch", "type", **o)["similarity"].to_numpy(),
    "test": lambda a, **o: cs.tl.differential_expression(a, "group", "case", "ctrl", sample_key="donor", **o)[
        "t"
    ].to_numpy(),
}


@pytest.mark.parametrize("call", CALLS)
def test_raw_gives_what_the_same_values_in_x_do(adata, call):
    assert_same(CALLS[call](from_seurat(adata), use="raw"), CALLS[call](adata))


def test_a_layer_from_raw_has_the_genes_of_x_and_a_record_of_all(adata):
    seurat = from_seurat(adata)[:, ::-1].copy()
    with pytest.raises(ValueError, match=r"raw is never written.*key_added"):
        cs.pp.correct(seurat, *DESIGN, use="raw")
    cs.pp.correct(seurat, *DESIGN, use="raw", key_added="condo")
    expected = cs.pp.correct(adata, *DESIGN, copy=True)
    assert_same(seurat.layers["condo"], expected[:, seurat.var_names].X)
    assert_same(seurat.raw.X, adata.X)
    assert_same(cs.pp.apply(adata, cs.Correction.from_anndata(seurat), out=True), expected.X)
    scores = cs.metrics.evaluate(seurat, cv=2).set_index("metric")
    assert scores.loc["gap", "after"] <= scores.loc["gap", "before"]


def test_a_reference_and_a_query_from_raw(adata, reference):
    atlas, query = (from_seurat(one) for one in halves(adata))
    with pytest.raises(ValueError, match=r"scaled.*use='raw'"):
        cs.Reference.from_anndata(atlas, "type")
    with pytest.warns(UserWarning, match="missing|axes"), pytest.raises(ValueError, match=r"scaled.*use='raw'"):
        cs.pp.map_query(query, reference)
    cs.pp.map_query(query, cs.Reference.from_anndata(atlas, "type", use="raw"), use="raw")
    expected = cs.pp.map_query(halves(adata)[1], reference, copy=True)
    assert_same(query.layers["condo"], expected.layers["condo"][:, :100])
    assert_same(query.obsm["X_condo"], expected.obsm["X_condo"])


def test_errors_point_to_the_counts_in_raw(adata):
    adata.raw = cells()
    with pytest.raises(ValueError, match="use='raw'"):
        cs.pp.fit(adata, *DESIGN, transform_type="counts")
    with pytest.raises(ValueError, match="use='raw'"):
        cs.pp.log_cpm(adata)
    few = adata[:, 50:].copy()
    cs.pp.log_cpm(few, use="raw", min_count=1)
    np.testing.assert_allclose(few.X, cs.pp.log_cpm(cells(), min_count=1, copy=True)[:, few.var_names].X)


OTHERWISE = {
    "per million": lambda x: np.log1p(per(x, 1e6)),
    "base 2": lambda x: np.log2(per(x) + 1),
    "pseudocount": lambda x: np.log(per(x) + 0.5),
    "unlogged": per,
    "counts": dense,
    "scaled": lambda x: scaled(np.log1p(per(x))),
}


@pytest.fixture(scope="module")
def learned(reference, tmp_path_factory):
    adata, path = logged(cells()), tmp_path_factory.mktemp("saved") / "file.npz"
    found = {}
    for name, thing in {
        "correction": cs.pp.fit(adata, *DESIGN),
        "integration": cs.Correction.from_anndata(cs.pp.integrate(adata, "batch", n_comps=5, copy=True)),
        "reference": reference,
    }.items():
        thing.save(path)
        found[name] = type(thing).load(path)
    return found


@pytest.mark.parametrize("form", OTHERWISE)
@pytest.mark.parametrize("name", ["correction", "integration", "reference"])
def test_new_cells_that_are_normalised_otherwise_are_refused(learned, name, form):
    new = halves(cells(seed=0))[1]
    new.X = OTHERWISE[form](new.X)
    with pytest.raises(ValueError, match=r"normalised otherwise.*target_sum=10000"):
        (cs.pp.map_query if name == "reference" else cs.pp.apply)(new, learned[name])
    assert (len(new.uns), len(new.obsm)) == (0, 0)


def test_another_size_factor_shows_in_some_of_the_genes_too(reference):
    new = halves(logged(cells(), 1e6))[1][:, 30:].copy()
    with pytest.warns(UserWarning, match="missing"), pytest.raises(ValueError, match="normalised otherwise"):
        cs.pp.map_query(new, reference)


def test_a_dask_array_is_refused_as_it_is_computed(learned):
    new = halves(cells())[1]
    new.X = da.from_array(per(new.X), (100, -1))
    result = cs.pp.apply(new, learned["correction"], out=True)
    with pytest.raises(ValueError, match="not logged"):
        result.compute()


@pytest.mark.parametrize("call", ["integrate", "match", "test", "correct"])
def test_counts_in_one_batch_beside_logarithms_are_refused(adata, call):
    adata.X = np.where((adata.obs["batch"] == "b1").to_numpy()[:, None], dense(cells().X), dense(adata.X))
    with pytest.raises(ValueError, match="batch 'b1' are whole numbers"):
        CALLS[call](adata, **({"batch_key": "batch"} if call == "test" else {}))


LABELLED = {
    "correct": CALLS["correct"],
    "labels": CALLS["labels"],
    "match": lambda a: cs.pp.match(a, "batch", "type", copy=True).obs["condo_state_confidence"].to_numpy(),
    "reference": lambda a: np.sort(cs.Reference.from_anndata(a, "type").n_cells),
    "test": lambda a: np.sort(CALLS["test"](a, by="type")),
}


@pytest.mark.filterwarnings("ignore:.* rows lack 'type'")
@pytest.mark.parametrize("call", LABELLED)
def test_untidy_labels_give_what_tidy_ones_do(adata, call):
    tidy, position = adata.copy(), np.arange(adata.n_obs)
    tidy.obs["type"] = tidy.obs["type"].where(position % 7 > 0)
    untidy = tidy.obs["type"].mask((tidy.obs["type"] == "T cell") & (position % 5 == 0), " \uff54  Cell")
    adata.obs["type"] = untidy.fillna(pd.Series(np.resize(["unknown", "nan", "", "NA"], adata.n_obs), adata.obs_names))
    with pytest.warns(UserWarning, match="missing"), pytest.warns(UserWarning, match="count as one|lack"):
        found = LABELLED[call](adata)
    np.testing.assert_allclose(np.sort(dense(found), None), np.sort(dense(LABELLED[call](tidy)), None), rtol=1e-5)


def test_labels_that_are_named_or_are_genotypes_stay(adata):
    expected = CALLS["correct"](adata)
    adata.obs["batch"] = adata.obs["batch"].map({"b0": "unknown", "b1": "b1"})
    adata.obs["type"] = adata.obs["type"].map({"B": "AA", "T cell": "Aa", "NK": "none"})
    correction = cs.pp.fit(adata, "batch", "type", target="unknown")
    assert_same(cs.pp.apply(adata, correction, out=True), expected)


def test_a_query_s_labels_take_the_reference_s_spelling(adata, reference):
    query = halves(adata)[1]
    truth, query.obs["type"] = query.obs["type"], query.obs["type"].str.lower()
    with pytest.warns(UserWarning, match="'t cell' as 'T cell'"):
        cs.pp.map_query(query, reference, label_key="type")
    assert list(query.obs["condo_label"]) == list(truth)


@pytest.mark.parametrize("spell", [int, float, lambda flag: str(flag).upper()])
def test_genes_that_are_marked_by_numbers_or_text(adata, spell):
    marked = np.arange(adata.n_vars) % 2 == 0
    expected = CALLS["integrate"](adata, genes=marked)
    adata.var["highly_variable"] = [spell(flag) for flag in marked]
    assert_same(CALLS["integrate"](adata), expected)


@pytest.mark.parametrize("name", ["correction", "reference"])
def test_an_error_names_the_column_that_has_the_right_names(adata, learned, name):
    new = ad.AnnData(
        adata.X, adata.obs, pd.DataFrame({"feature_name": list(adata.var_names)}, "ENSG" + adata.var_names)
    )
    with pytest.raises(ValueError, match=r"(var\[|gene_symbols=)'feature_name'"):
        (cs.pp.map_query if name == "reference" else cs.pp.apply)(new, learned[name])


def test_a_query_keeps_a_floor_as_a_correction_does(adata):
    adata.X = np.log2(per(cells().X) + 0.5)
    atlas, query = halves(adata)
    cs.pp.map_query(query, cs.Reference.from_anndata(atlas, "type"), label_key="type")
    expected = cs.pp.correct(adata, *DESIGN, copy=True)[query.obs_names].X
    np.testing.assert_allclose(query.layers["condo"], expected, atol=1e-6)


def test_a_reference_of_corrected_values_remembers_their_size_factor():
    atlas = logged(cells())
    cs.pp.correct(atlas, *DESIGN, key_added="condo")
    reference = cs.Reference.from_anndata(atlas, "type", layer="condo")
    cs.pp.map_query(logged(cells(seed=0)), reference)
    with pytest.raises(ValueError, match="target_sum=10000"):
        cs.pp.map_query(logged(cells(), 1e5), reference)


def test_a_reference_refuses_parts_that_were_normalised_apart():
    first, second = halves(cells())
    with pytest.raises(ValueError, match="Normalise all together"):
        cs.Reference.from_anndata(ad.concat([logged(first), logged(second, 1e6)]), "type")


def test_apply_refuses_genes_that_were_scaled_without_centring():
    adata = logged(cells())
    correction, new = cs.pp.fit(adata, *DESIGN), halves(adata)[1]
    new.var["std"] = dense(new.X).std(axis=0) + 1e-9
    cs.pp.apply(new, correction, out=True)  # The column may be left over from values that have been replaced.
    new.X = dense(new.X) / new.var["std"].to_numpy()
    with pytest.raises(ValueError, match="scaled"):
        cs.pp.apply(new, correction)


def test_numbers_of_clusters_that_were_floats_in_one_batch():
    adata = logged(cells())
    expected = cs.pp.correct(adata, *DESIGN, out=True)
    codes = pd.Series(pd.factorize(adata.obs["type"], sort=True)[0], adata.obs_names).astype(str)
    adata.obs["type"] = codes.where(adata.obs["batch"] == "b0", codes + ".0")
    with pytest.warns(UserWarning, match="count as one"):
        np.testing.assert_allclose(dense(cs.pp.correct(adata, *DESIGN, out=True)), dense(expected), atol=1e-5)


@pytest.mark.parametrize(
    "call",
    [
        lambda adata: cs.pp.correct(adata, *DESIGN),
        lambda adata: cs.pp.integrate(adata, "batch"),
        lambda adata: cs.pp.integrate(adata, "batch", layer_added="genes"),
    ],
)
def test_two_spellings_of_a_batch_are_warned_of_once(call):
    adata = logged(cells())
    batch = adata.obs["batch"].astype(str)
    adata.obs["batch"] = batch.where(np.arange(adata.n_obs) % 7 > 0, batch.str.upper())
    with pytest.warns(UserWarning, match="count as one") as heard:
        call(adata)
    assert sum("count as one" in str(one.message) for one in heard) == 1
