import anndata as ad
import numpy as np
import pandas as pd
import pytest
from tissue import tissue

import condo_sc as cs
from condo_sc._cli import main

pytestmark = pytest.mark.filterwarnings("ignore:Genes are detected at very different rates")
KEYS = ["half", "time", "X_umap"]


def lineage(n_cells, seed, shift=0.0):
    """Three stages along a time course."""
    biology, rng = np.random.default_rng(0), np.random.default_rng(seed)
    time = rng.random(n_cells)
    values = biology.normal(8, 1, 100) + np.outer(time, biology.normal(0, 3, 100)) + rng.normal(0, 0.5, (n_cells, 100))
    obs = {"time": time, "stage": (3 * time).astype(int).astype(str), "half": np.where(time < 0.5, "early", "late")}
    adata = ad.AnnData(values + shift * rng.normal(size=100), pd.DataFrame(obs, [f"c{i}" for i in range(n_cells)]))
    adata.obsm["X_umap"] = np.c_[np.cos(3 * time), np.sin(3 * time)]
    return adata


def test_labels_numbers_and_coordinates_reach_the_query_through_a_file(tmp_path):
    cs.Reference.from_anndata(lineage(900, 1), "stage", transfer_keys=KEYS).save(tmp_path / "atlas.npz")
    query, reference = lineage(300, 2, shift=0.3), cs.Reference.load(tmp_path / "atlas.npz")
    query.X[0] = 0
    for _ in range(2):
        cs.pp.map_query(query, reference)
    obs = query.obs[1:]
    assert (obs["condo_half"].astype(str) == obs["half"]).mean() > 0.93
    assert (obs["condo_time"] - obs["time"]).abs().mean() < 0.04
    assert np.abs(query.obsm["X_condo_umap"] - query.obsm["X_umap"])[1:].mean() < 0.1
    assert query.obs[["condo_half", "condo_time"]].iloc[0].isna().all()
    assert np.isfinite(query.obsm["X_condo_umap"]).all()
    assert "condo_half" in query.uns["condo_inferred"]
    query.obsm["X_condo_umap"] = query.obsm["X_condo_umap"] + 1
    with pytest.raises(ValueError, match=r"X_condo_umap.*changed"):
        cs.pp.map_query(query, reference)


def test_no_cells_value_or_name_is_stored(tmp_path):
    atlas = lineage(300, 1)
    atlas.obs["time"] = atlas.obs["time"].where((atlas.obs["stage"] != "0") | (np.arange(300) % 30 == 0))
    atlas.obs.loc["c0", "half"] = "patient 7"
    with pytest.warns(UserWarning, match="'patient 7' of 'half'"):
        cs.Reference.from_anndata(atlas, "stage", transfer_keys=KEYS).save(tmp_path / "atlas.npz")
    with np.load(tmp_path / "atlas.npz") as archive:
        assert b"patient" not in archive["header"].tobytes()
        stored = np.concatenate([archive[name].ravel() for name in archive if name.startswith("anchors")])
    own = np.r_[atlas.obs["time"].dropna(), atlas.obsm["X_umap"].ravel()]
    assert not np.isin(own, stored).any()


def test_a_query_lands_in_the_space_of_an_integrated_atlas():
    atlas = ad.concat([tissue([60] * 5, name, bias=0.4) for name in "ab"])
    cs.pp.integrate(atlas, "batch", n_comps=12)
    query = cs.pp.map_query(tissue([40] * 5, "new", bias=0.4), cs.Reference.from_anndata(atlas, "type"), copy=True)
    found, home = (
        pd.DataFrame(one.obsm["X_condo"]).groupby(one.obs["type"].to_numpy(str)).mean() for one in (query, atlas)
    )
    assert np.linalg.norm(found - home) < 0.1 * np.linalg.norm(home)


@pytest.mark.parametrize(
    ("key", "error", "message"),
    [
        ("X_tsne", KeyError, "neither in obs.*'X_umap'"),
        ("barcode", ValueError, "0 labels"),
        ("nothing", ValueError, "no values"),
        ("label", ValueError, "obs.condo_label"),
    ],
)
def test_mistakes(key, error, message):
    atlas = lineage(60, 1)
    atlas.obs = atlas.obs.assign(barcode=atlas.obs_names, nothing=np.nan, label="x")
    with pytest.raises(error, match=message):
        cs.Reference.from_anndata(atlas, "stage", transfer_keys=key)


@pytest.fixture(scope="module")
def mapped_and_plain():
    """A query with transferred results, and a reference that has none to give."""
    atlas = lineage(300, 1)
    rich = cs.Reference.from_anndata(atlas, "stage", transfer_keys=KEYS)
    query = cs.pp.map_query(lineage(150, 2), rich, copy=True)
    cs.pp.map_query(query, rich, key_added="other")
    return query, cs.Reference.from_anndata(atlas, "stage")


@pytest.mark.parametrize("edited", [None, "condo_half", "condo_time", "X_condo_umap"])
def test_a_new_mapping_removes_what_the_last_one_transferred_unless_it_was_edited(mapped_and_plain, edited):
    query, plain = mapped_and_plain
    query = query[::-2].copy()
    if edited in query.obsm:
        query.obsm[edited] = query.obsm[edited] + 1
    elif edited:
        query.obs.loc[query.obs[edited].first_valid_index(), edited] = np.nan
    before = {*query.obs, *query.obsm}
    cs.pp.map_query(query, plain)
    assert before - {*query.obs, *query.obsm} == {"condo_half", "condo_time", "X_condo_umap"} - {edited}
    assert ("condo_half" in query.uns["condo_inferred"]) == (edited == "condo_half")


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("lazy", [False, True])
def test_the_command_and_lazy_data_lose_them_too(mapped_and_plain, lazy, tmp_path, monkeypatch):
    query, plain = mapped_and_plain
    monkeypatch.chdir(tmp_path)
    query.copy().write_h5ad("in.h5ad")
    if lazy:
        cs.pp.map_query(found := ad.experimental.read_lazy("in.h5ad"), plain)
    else:
        plain.save("plain.npz")
        assert main(["map", "in.h5ad", "out.h5ad", "--reference", "plain.npz"]) == 0
        found = ad.read_h5ad("out.h5ad")
    assert {*query.obs, *query.obsm} - {*found.obs.columns, *found.obsm} == {"condo_half", "condo_time", "X_condo_umap"}
