import runpy
from pathlib import Path

import anndata as ad
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.decomposition import PCA
from tissue import TYPES, tissue

import condo_sc as cs
from condo_sc._reference import annotate

# Sparse batches of different depth draw this from the engine, whose own tests cover it.
pytestmark = pytest.mark.filterwarnings("ignore:Genes are detected at very different rates")


@pytest.fixture(scope="module")
def atlas():
    return tissue([80, 200, 60, 100, 30])


@pytest.fixture(scope="module")
def reference(atlas):
    return cs.Reference.from_anndata(atlas, "type")


@pytest.fixture(scope="module")
def query():
    return ad.concat([tissue([90, 10, 40, 0, 60], "a", bias=0.5), tissue([10, 20, 30, 90, 0], "b", bias=0.5, depth=2)])


@pytest.fixture(scope="module")
def expected(query, reference):
    return cs.pp.map_query(query, reference, "batch", copy=True)


def dense(values):
    values = values.compute() if hasattr(values, "compute") else values
    return values.toarray() if sp.issparse(values) else np.asarray(values)


def right(adata):
    return adata.obs["condo_label"].astype(str).to_numpy() == adata.obs["type"].to_numpy(str)


def means(values, adata):
    return pd.DataFrame(dense(values)).groupby(adata.obs["type"].to_numpy(str)).mean()


def assert_same(found, expected, genes=slice(None)):
    assert list(found.obs["condo_label"].astype(str)) == list(expected.obs["condo_label"].astype(str))
    np.testing.assert_allclose(found.obs["condo_confidence"], expected.obs["condo_confidence"], atol=1e-4)
    np.testing.assert_allclose(found.obsm["X_condo"], expected.obsm["X_condo"], atol=1e-4)
    np.testing.assert_allclose(dense(found.layers["condo"])[:, genes], dense(expected.layers["condo"]), atol=1e-4)


def test_what_is_written(query, expected):
    assert right(expected).mean() > 0.98
    assert list(expected.obs["condo_label"].cat.categories) == TYPES
    assert expected.obs["condo_confidence"].between(0, 1).all()
    assert expected.obsm["X_condo"].shape == (350, 30)
    assert sp.issparse(expected.layers["condo"])
    assert (expected.X != query.X).nnz == 0
    assert "condo_label" not in query.obs


def test_the_atlas_lies_on_its_principal_components(atlas, reference):
    placed = cs.pp.map_query(atlas, reference, label_key="type", copy=True).obsm["X_condo"]
    scores = PCA(4, svd_solver="full").fit_transform(dense(atlas.X))
    np.testing.assert_allclose(np.abs(placed[:, :4]), np.abs(scores), atol=1e-3)


def test_each_type_lands_on_its_place_in_the_atlas(atlas, reference, query, expected):
    home = means(cs.pp.map_query(atlas, reference, label_key="type", copy=True).obsm["X_condo"], atlas)
    pca = PCA(30, svd_solver="full").fit(dense(atlas.X))
    before = means(pca.transform(dense(query.X)), query) - means(pca.transform(dense(atlas.X)), atlas)
    after = means(expected.obsm["X_condo"], query) - home
    assert np.linalg.norm(after.iloc[:, :4]) < 0.3 * np.linalg.norm(before.iloc[:, :4])


@pytest.mark.parametrize("sparse", [True, False])
def test_genes_are_those_of_correct_with_all_the_cells(sparse):
    adata = cs.datasets.simulate(900, 120, n_batches=3, sparse=sparse)
    old = (adata.obs["batch"] == "v1").to_numpy()
    whole = dense(cs.pp.correct(adata, "batch", "cell_type", target="v1", out=True))
    new = cs.pp.map_query(
        adata[~old], cs.Reference.from_anndata(adata[old], "cell_type"), "batch", "cell_type", copy=True
    )
    np.testing.assert_allclose(dense(new.layers["condo"]), whole[~old], atol=1e-5)
    assert (new.obs["condo_confidence"] == 1).all()


def test_a_known_map_is_recovered_without_labels_and_can_be_applied_again():
    adata = cs.datasets.simulate(1200, 200, sparse=False)
    old, new = (adata[adata.obs["batch"] == name].copy() for name in ("v1", "v2"))
    cs.pp.map_query(new, cs.Reference.from_anndata(old, "cell_type"))
    truth = new.layers["truth"]
    assert np.linalg.norm(new.layers["condo"] - truth) < 0.2 * np.linalg.norm(new.X - truth)
    again = cs.pp.apply(new[:5].copy(), cs.Correction.from_anndata(new), source="query", out=True)
    np.testing.assert_allclose(again, new.layers["condo"][:5])


@pytest.mark.parametrize("seed", range(5))
def test_a_type_that_the_reference_lacks_gets_no_label(atlas, seed):
    new = tissue(np.random.default_rng(seed).integers(15, 80, 5), "new", seed=seed, bias=0.6, depth=0.7)
    cs.pp.map_query(new, cs.Reference.from_anndata(atlas[atlas.obs["type"] != TYPES[seed]], "type"))
    lacking = (new.obs["type"] == TYPES[seed]).to_numpy()
    assert new.obs["condo_label"][lacking].isna().mean() > 0.9
    assert new.obs["condo_confidence"][new.obs["condo_label"].isna()].max() <= 0.5
    assert right(new)[~lacking].mean() > 0.95


def test_markers_outside_the_variable_genes_still_show_a_stranger(atlas):
    known = atlas[atlas.obs["type"] != "B"].copy()
    known.var["highly_variable"] = means(known.X, known).max().to_numpy() > 0.5
    new = cs.pp.map_query(tissue([40] * 5, "new", bias=0.3), cs.Reference.from_anndata(known, "type"), copy=True)
    assert (new.obs["condo_label"].isna() == (new.obs["type"] == "B")).mean() > 0.98


def changed_type(kept, n_labels):
    """The labels of a type that gains ten genes and has `kept` a share of its own, in a batch with an effect."""
    rng = np.random.default_rng(0)
    profiles = rng.normal(6, 1, 500) + 5 * (np.arange(500) // 10 == np.arange(n_labels)[:, None])
    kinds = np.arange(100 * n_labels) % n_labels
    obs = pd.DataFrame({"type": kinds.astype(str)}, list(map(str, range(len(kinds)))))
    reference = cs.Reference.from_anndata(ad.AnnData(rng.normal(profiles[kinds]), obs), "type")
    profiles[0, :10] -= 5 * (1 - kept)
    profiles[0, -10:] += 5
    new = ad.AnnData(rng.normal(profiles[kinds] + rng.normal(0, 0.3, 500)), obs)
    return cs.pp.map_query(new, reference, copy=True).obs["condo_label"][kinds == 0]


@pytest.mark.parametrize("n_labels", [3, 8])
def test_new_genes_make_a_stranger_only_if_the_labels_own_are_lost(n_labels):
    assert (changed_type(1.0, n_labels) == "0").mean() > 0.95
    assert changed_type(0.0, n_labels).isna().mean() > 0.95


def profiles_of(n_labels, n_genes, rng):
    """Each label has ten markers."""
    return rng.normal(6, 1, n_genes) + 5 * (np.arange(n_genes) // 10 == np.arange(n_labels)[:, None])


def drawn(means, kinds, rng):
    return ad.AnnData(rng.normal(means), pd.DataFrame({"type": kinds.astype(str)}, list(map(str, range(len(kinds))))))


@pytest.mark.parametrize("n_genes", [100, 1000])
def test_a_later_stage_keeps_its_label_if_cells_lead_up_to_it(n_genes):
    rng, kinds = np.random.default_rng(0), np.repeat(np.arange(4), [400, 100, 100, 100])
    profiles, late = profiles_of(4, n_genes, rng), np.zeros(n_genes)
    late[-10:], late[:10] = 4, -1
    reference = cs.Reference.from_anndata(drawn(profiles[kinds], kinds, rng), "type")
    new = drawn(profiles[kinds] + np.outer(rng.random(len(kinds)) * (kinds == 0), late), kinds, rng)
    assert right(cs.pp.map_query(new, reference, copy=True))[kinds == 0].mean() > 0.95


def test_a_type_that_only_lowers_its_markers_keeps_its_label():
    rng, kinds = np.random.default_rng(0), np.arange(600) % 4
    profiles = profiles_of(4, 100, rng)
    reference = cs.Reference.from_anndata(drawn(profiles[kinds], kinds, rng), "type")
    profiles[0, :10] -= 3
    assert right(cs.pp.map_query(drawn(profiles[kinds], kinds, rng), reference, copy=True)).mean() > 0.98


def test_a_rare_stranger_is_found_among_known_types():
    rng, kinds = np.random.default_rng(0), np.repeat(np.arange(4), [300, 200, 100, 15])
    profiles = profiles_of(4, 200, rng)
    reference = cs.Reference.from_anndata(drawn(profiles[kinds[:-15]], kinds[:-15], rng), "type")
    new = cs.pp.map_query(drawn(profiles[kinds] + rng.normal(0, 0.3, 200), kinds, rng), reference, copy=True)
    assert list(new.obs["condo_label"].isna()) == list(kinds == 3)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_four_samples_of_an_unknown_kind_are_in_doubt():
    rng, kinds = np.random.default_rng(0), np.arange(24) % 3
    profiles = profiles_of(4, 300, rng)
    reference = cs.Reference.from_anndata(drawn(profiles[kinds], kinds, rng), "type")
    known, unknown = (
        cs.pp.map_query(drawn(profiles[[kind] * 4], np.full(4, kind), rng), reference, copy=True) for kind in (0, 3)
    )
    assert right(known).all()
    assert unknown.obs["condo_confidence"].max() < 0.7 < known.obs["condo_confidence"].min()


def test_a_reference_of_one_label_tells_its_own_type_from_another(atlas):
    reference = cs.Reference.from_anndata(atlas[atlas.obs["type"] == "CD4 T"], "type")
    new = cs.pp.map_query(tissue([30, 90, 0, 0, 0], "new", bias=0.2), reference, copy=True)
    assert (new.obs["condo_label"].isna() == (new.obs["type"] == "B")).mean() > 0.95


def test_a_few_dozen_cells_of_another_protocol():
    small = cs.Reference.from_anndata(tissue([12, 20, 6, 15, 4], depth=5), "type")
    new = cs.pp.map_query(tissue([3, 5, 15, 2, 15], "new", bias=0.8, depth=0.6), small, copy=True)
    assert right(new).mean() > 0.9


@pytest.mark.filterwarnings("ignore:Too few cells")
@pytest.mark.parametrize("n_cells", [1, 3, 50])
def test_a_batch_of_one_type_is_labelled_with_a_warning(reference, n_cells):
    new = tissue([0, 0, n_cells, 0, 0], "sorted", bias=0.3)
    with pytest.warns(UserWarning, match="have one label"):
        cs.pp.map_query(new, reference)
    assert right(new).all()
    assert np.isfinite(new.obsm["X_condo"]).all()


def test_a_batch_of_strangers_alone_is_left_as_it_is(atlas):
    reference, new = cs.Reference.from_anndata(atlas[atlas.obs["type"] != "B"], "type"), tissue([60, 0, 0, 0, 0], "new")
    with pytest.warns(UserWarning, match="not corrected|resemble no label") as caught:
        cs.pp.map_query(new, reference)
    assert len(caught) == 2
    assert new.obs["condo_label"].isna().all()
    assert (new.layers["condo"] != new.X).nnz == 0


@pytest.mark.parametrize(
    "contain",
    [
        dense,
        sp.csc_array,
        lambda x: da.from_array(dense(x), (90, -1)),
        lambda x: da.from_array(x, (90, -1), asarray=False),
    ],
    ids=["dense", "csc", "dask", "sparse dask"],
)
def test_every_container_gives_the_same(atlas, query, expected, contain):
    old, new = (ad.AnnData(contain(part.X), part.obs.copy(), part.var) for part in (atlas, query))
    cs.pp.map_query(new, cs.Reference.from_anndata(old, "type"), "batch")
    assert_same(new, expected)


@pytest.mark.parametrize(
    "read", [lambda path: ad.read_h5ad(path, "r"), ad.experimental.read_lazy], ids=["backed", "lazy"]
)
def test_files_give_the_same(atlas, query, expected, tmp_path, read):
    atlas.copy().write_h5ad(tmp_path / "atlas.h5ad")
    query.copy().write_h5ad(tmp_path / "query.h5ad")
    new = read(tmp_path / "query.h5ad")
    cs.pp.map_query(new, cs.Reference.from_anndata(read(tmp_path / "atlas.h5ad"), "type"), "batch")
    assert_same(new if new.isbacked else new.to_memory(), expected)


def test_order_of_cells_and_genes_and_passes_do_not_matter(query, reference, monkeypatch):
    monkeypatch.setattr(annotate, "_CELLS_PER_BATCH", 100)
    plain, rng = cs.pp.map_query(query, reference, "batch", copy=True), np.random.default_rng(0)
    cells, genes = rng.permutation(query.n_obs), rng.permutation(query.n_vars)
    monkeypatch.setattr(annotate, "_ENTRIES_PER_PASS", 1)
    shuffled = cs.pp.map_query(query[cells][:, genes], reference, "batch", copy=True, n_jobs=1)
    assert_same(shuffled, plain[cells], np.argsort(genes))
    assert right(plain).mean() > 0.98


def test_extra_genes_pass_through(query, reference, expected):
    extra = np.random.default_rng(0).random((query.n_obs, 2), np.float32)
    wider = ad.AnnData(
        sp.hstack([extra, query.X], "csr"), query.obs.copy(), pd.DataFrame(index=["x", "y", *query.var_names])
    )
    with pytest.warns(UserWarning, match="2 extra genes"):
        cs.pp.map_query(wider, reference, "batch")
    assert_same(wider, expected, slice(2, None))
    np.testing.assert_array_equal(dense(wider.layers["condo"][:, :2]), extra)


def test_missing_genes_keep_labels_and_places(query, reference, expected):
    fewer = query[:, np.arange(300) % 3 > 0].copy()
    with pytest.warns(UserWarning, match="100 of the reference's genes are missing"):
        cs.pp.map_query(fewer, reference, "batch")
    assert right(fewer).mean() > 0.97
    found, whole = (means(one.obsm["X_condo"], query) for one in (fewer, expected))
    assert np.linalg.norm(found - whole) < 0.1 * np.linalg.norm(whole)


@pytest.mark.parametrize("fill", [0, np.nan])
def test_genes_that_a_batch_never_measured_count_as_absent(query, reference, expected, fill):
    first, measured = (query.obs["batch"] == "a").to_numpy(), np.arange(300) % 3 > 0
    joined = with_values(query, np.where(first[:, None] & ~measured, fill, dense(query.X)))
    cs.pp.map_query(joined, reference, "batch")
    with pytest.warns(UserWarning, match="genes are missing"):
        alone = cs.pp.map_query(query[first][:, measured], reference, copy=True)
    np.testing.assert_allclose(joined.obsm["X_condo"][first], alone.obsm["X_condo"], atol=0.05)
    np.testing.assert_allclose(joined.obsm["X_condo"][~first], expected.obsm["X_condo"][~first], atol=0.05)
    np.testing.assert_array_equal(joined.layers["condo"][first][:, ~measured], fill)


@pytest.mark.parametrize("fill", [0, np.nan])
@pytest.mark.parametrize("contain", [np.asarray, sp.csr_matrix, sp.csc_array])
def test_empty_cells_get_no_label(query, reference, fill, contain):
    values = dense(query.X)
    values[:3] = fill
    new = cs.pp.map_query(with_values(query, contain(values)), reference, "batch", copy=True)
    assert new.obs["condo_label"][:3].isna().all()
    assert (new.obs["condo_confidence"][:3] == 0).all()
    assert right(new)[3:].mean() > 0.98


@pytest.mark.filterwarnings("ignore:Nearly all cells")
@pytest.mark.parametrize("kind", range(4))
def test_sorted_cells_do_not_slide_onto_a_close_relative(kind):
    rng = np.random.default_rng(kind)
    profiles = rng.normal(5, 1, 200) + rng.normal(0, 0.25, (4, 200))

    def draw(kinds, stretch):
        # The query varies more than the atlas along the line to a relative, which a free shift cuts in two.
        line = np.outer(rng.normal(0, stretch, len(kinds)), profiles[kind] - profiles[kind - 1])
        obs = pd.DataFrame({"type": kinds.astype(str)}, list(map(str, range(len(kinds)))))
        return ad.AnnData(profiles[kinds] + line + rng.normal(size=line.shape), obs)

    reference = cs.Reference.from_anndata(draw(np.arange(1200) % 4, 0), "type")
    assert right(cs.pp.map_query(draw(np.full(300, kind), 0.3), reference, copy=True)).mean() > 0.85


def test_the_order_of_the_references_genes_does_not_matter(atlas, query, expected):
    turned = cs.pp.map_query(query, cs.Reference.from_anndata(atlas[:, ::-1], "type"), "batch", copy=True)
    np.testing.assert_allclose(np.abs(turned.obsm["X_condo"]), np.abs(expected.obsm["X_condo"]), atol=1e-3)


def test_genes_are_matched_by_a_column(query, reference, expected):
    new = query.copy()
    new.var["symbol"], new.var_names = pd.Categorical([None, *query.var_names[1:]]), ["g0", *"E" + query.var_names[1:]]
    with pytest.raises(KeyError, match="gene_symbols"):
        cs.pp.map_query(new, reference, "batch", gene_symbols="name")
    cs.pp.map_query(new, reference, "batch", gene_symbols="symbol")
    assert_same(new, expected)
    assert list(cs.Correction.from_anndata(new).genes) == list(new.var_names)


def test_given_labels_are_kept_and_extended(query, reference):
    new = query.copy()
    new.obs["some"] = new.obs["type"].astype(str).where(np.arange(new.n_obs) % 4 == 0)
    new.obs.loc[new.obs_names[0], "some"] = odd = next(name for name in TYPES if name != new.obs["type"].iloc[0])
    cs.pp.map_query(new, reference, "batch", "some")
    assert new.obs["condo_label"].iloc[0] == odd
    assert right(new).mean() > 0.98


def test_given_labels_are_checked_against_the_reference(reference):
    new = tissue([40] * 5, "new", bias=0.3)
    new.obs["own"] = new.obs["type"].astype(str).replace({"B": "Mono", "Mono": "B", "NK": "killer"})
    with pytest.warns(UserWarning, match="reference lacks 'killer'|'B' in batch 'query' looks like 'Mono'") as caught:
        cs.pp.map_query(new, reference, label_key="own")
    assert "'killer' in batch 'query' looks like 'NK' in 'reference'" in str(caught[1].message)
    assert (new.obs["condo_label"].isna() == (new.obs["type"] == "NK")).all()


def bulk(groups, rng, shift=0.0, effect=1.0):
    biology = np.random.default_rng(1)
    truth = (
        biology.normal(8, 2, 400)
        + np.outer(groups, effect * biology.normal(size=400))
        + rng.normal(0, 0.3, (len(groups), 400))
    )
    values = np.where(rng.random(truth.shape) < 0.05, np.nan, truth + shift * rng.normal(size=400))
    return ad.AnnData(
        values, obs=pd.DataFrame({"group": groups}, list(map(str, range(len(groups))))), layers={"truth": truth}
    )


def test_a_bulk_study_with_missing_values_gains_a_site_of_another_composition():
    rng = np.random.default_rng(0)
    study, site = bulk([0] * 10 + [1] * 4, rng), bulk([0] * 2 + [1] * 8, rng, shift=2)
    cs.pp.map_query(site, cs.Reference.from_anndata(study, "group"), label_key="group")
    assert np.sqrt(np.nanmean((site.layers["condo"] - site.layers["truth"]) ** 2)) < 0.25
    np.testing.assert_array_equal(np.isnan(site.layers["condo"]), np.isnan(site.X))
    assert np.isfinite(site.obsm["X_condo"]).all()


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_confidence_allows_for_a_batch_effect_that_resembles_the_other_label():
    rng, calls = np.random.default_rng(0), []
    reference = cs.Reference.from_anndata(bulk([0, 1] * 8, rng, effect=0.15), "group")
    first, second = (bulk([group] * 500, rng, effect=0.15).layers["truth"].mean(axis=0) for group in (0, 1))
    for group in [0, 1] * 20:
        site = bulk([group] * 4, rng, shift=0.2, effect=0.15)
        site.X += rng.normal(0, 0.4) * (second - first)
        found = cs.pp.map_query(site, reference, copy=True).obs
        calls.append(found.assign(right=found["condo_label"] == str(group)))
    calls = pd.concat(calls)
    assert 0.6 < calls["right"].mean() < 0.97
    assert abs(calls["condo_confidence"].mean() - calls["right"].mean()) < 0.1


def test_labels_that_mean_nothing_are_not_pulled_apart():
    gaps = []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        study, site = bulk([0, 1] * 5, rng, effect=0), bulk([0, 1] * 5, rng, shift=1, effect=0)
        points = cs.pp.map_query(site, cs.Reference.from_anndata(study, "group"), label_key="group", copy=True).obsm[
            "X_condo"
        ]
        gaps.append(
            np.sum((points[::2].mean(axis=0) - points[1::2].mean(axis=0)) ** 2) / points.var(axis=0, ddof=1).sum()
        )
    # Two means of five that differ by chance alone are 2/5 of the variance apart.
    assert np.mean(gaps) < 0.6


def test_cells_of_no_batch_and_a_batch_named_reference(query, reference):
    new = query.copy()
    new.obs["batch"] = new.obs["batch"].astype(str).replace({"a": "reference"}).where(np.arange(new.n_obs) >= 3)
    with pytest.warns(UserWarning, match="3 cells have no batch"):
        cs.pp.map_query(new, reference, "batch")
    assert new.obs["condo_label"][:3].isna().all()
    assert (new.layers["condo"][:3] != new.X[:3]).nnz == 0
    assert set(cs.Correction.from_anndata(new).sources) == {"reference", "b"}


def with_values(adata, values):
    return ad.AnnData(values, adata.obs.copy(), adata.var)


@pytest.mark.parametrize(
    ("spoil", "arguments", "message"),
    [
        (lambda a: with_values(a, np.round(np.expm1(dense(a.X)))), {}, "like raw counts"),
        (lambda a: with_values(a, dense(a.X) - 0.3), {}, "undetected values are -0.3"),
        (lambda a: with_values(a, np.where(np.eye(*a.shape), np.inf, dense(a.X))), {}, "infinite values.*column '0'"),
        (lambda a: with_values(a, np.zeros(a.shape)), {}, "nothing but zeros"),
        (lambda a: ad.AnnData(a.X, a.obs, pd.DataFrame(index="ENSG" + a.var_names)), {}, "Only 0 of .*'ENSGg0'"),
        (lambda a: a[:0].copy(), {}, "no cells"),
        (lambda a: ad.AnnData(a.X, a.obs.assign(site="x"), a.var), {"label_key": "site"}, "shares no label"),
        (lambda a: a.copy(), {"batch_key": "type", "label_key": "type"}, "is both"),
    ],
)
def test_bad_queries_are_refused_before_anything_is_written(query, reference, spoil, arguments, message):
    new = spoil(query)
    with pytest.raises(ValueError, match=message):
        cs.pp.map_query(new, reference, **arguments)
    assert ("condo" not in new.layers, "condo_label" not in new.obs, len(new.obsm), len(new.uns)) == (True, True, 0, 0)


def test_values_on_another_scale_are_refused(query, reference):
    with pytest.raises(ValueError, match=r"not logged.*target_sum=300"):
        cs.pp.map_query(with_values(query, query.X.expm1() * 30), reference)


def test_a_path_is_no_reference(query):
    with pytest.raises(TypeError, match=r"Reference\.load"):
        cs.pp.map_query(query, "atlas.npz")


def test_real_cells_get_their_labels_and_a_line_that_the_reference_lacks_gets_none(data_folder):
    benchmark = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "reference.py"))
    old, new = benchmark["load"](data_folder, "cellbench_5cl", "batch", "cell_type", "size")
    label = benchmark["mapped"](old[old.obs["truth"] != "A549"], new).obs["condo_label"]
    commonest = label.astype(object).fillna("none").groupby(new.obs["truth"].to_numpy()).agg(lambda own: own.mode()[0])
    assert dict(commonest) == {line: line for line in old.obs["truth"]} | {"A549": "none"}


def test_stimulated_t_cells_of_a_protein_panel_keep_their_label(data_folder):
    adata = ad.read_h5ad(data_folder / "asap_pbmc_protein.h5ad")[::3]
    logs = np.log1p(dense(adata.X).astype(float))
    adata = ad.AnnData(logs - logs.mean(axis=1, keepdims=True), adata.obs.rename(columns={"cell_type": "type"}))
    old, new = (adata[adata.obs["batch"] == name].copy() for name in ("c1", "c4"))
    cs.pp.map_query(new, cs.Reference.from_anndata(old, "type"))
    assert right(new)[new.obs["type"] == "Tcell"].mean() > 0.8


def test_genes_of_other_names_point_to_gene_symbols():
    adata = cs.datasets.simulate(300, 60)
    reference, names = cs.Reference.from_anndata(adata, "cell_type"), adata.var_names
    adata.var_names = [f"ENSG{i}" for i in range(adata.n_vars)]
    with pytest.raises(ValueError, match="name a column of var that has it in gene_symbols"):
        cs.pp.map_query(adata, reference)
    adata.var["symbol"] = names
    with pytest.raises(ValueError, match="with gene_symbols='symbol'"):
        cs.pp.map_query(adata, reference)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("n_labels", [1, 2, 3])
def test_a_reference_of_few_labels_gives_none_to_other_types(atlas, n_labels, seed):
    held = np.random.default_rng(seed).permutation(TYPES[:4])[:n_labels]
    reference = cs.Reference.from_anndata(atlas[atlas.obs["type"].isin(held)], "type")
    new = cs.pp.map_query(tissue([60] * 5, "new", seed=seed, bias=0.3), reference, copy=True)
    known = new.obs["type"].isin(held).to_numpy()
    assert right(new)[known].mean() > 0.9
    assert new.obs["condo_label"][~known].isna().mean() > 0.95


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("n_cells", [3, 100])
def test_sorted_cells_of_another_type_are_not_sure_of_a_references_only_label(atlas, n_cells):
    reference = cs.Reference.from_anndata(atlas[atlas.obs["type"] == "B"], "type")
    own, other = (
        cs.pp.map_query(tissue(sizes, "new", bias=0.1), reference, copy=True)
        for sizes in ([n_cells, 0, 0, 0, 0], [0, n_cells, 0, 0, 0])
    )
    assert right(own).all()
    assert other.obs["condo_confidence"].max() < 0.5 < 0.8 < own.obs["condo_confidence"].min()


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_flat_profile_matches_itself():
    rng, kinds = np.random.default_rng(0), np.zeros(200, int)
    reference = cs.Reference.from_anndata(drawn(np.full((200, 300), 6.0), kinds, rng), "type")
    assert right(cs.pp.map_query(drawn(np.full((200, 300), 6.0), kinds, rng), reference, copy=True)).all()


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_real_blood_on_a_reference_of_b_cells(data_folder):
    cells = ad.read_h5ad(data_folder / "pbmc_3chemistries.h5ad")
    cells.X = sp.csr_matrix(sp.diags(1e4 / cells.obs["nUMI"].to_numpy(float)) @ cells.X).log1p()
    cells.obs["type"] = cells.obs["cell_type"]
    old, new = (cells[cells.obs["batch"] == name] for name in ("3pv2", "5p"))
    reference = cs.Reference.from_anndata(old[old.obs["type"] == "B"], "type")
    whole, alone = (cs.pp.map_query(one.copy(), reference, copy=True) for one in (new, new[new.obs["type"] == "T_CD4"]))
    assert (whole.obs["condo_label"].notna() == (whole.obs["type"] == "B")).mean() > 0.95
    assert alone.obs["condo_confidence"].mean() < 0.7


@pytest.mark.parametrize("cell", range(4))
def test_copies_of_one_cell_keep_its_label(reference, cell):
    new = tissue([40] * 5, "new", bias=0.3)
    rows = np.r_[np.arange(new.n_obs), np.full(200, cell)]
    new = ad.AnnData(new.X[rows], new.obs.iloc[rows].set_axis(np.arange(len(rows)).astype(str)), new.var)
    assert right(cs.pp.map_query(new, reference, copy=True)).mean() > 0.95
