import anndata as ad
import numpy as np
import pandas as pd
import pytest
import reads
import stored
from tissue import tissue

import condo_sc as cs


@pytest.fixture
def files(run):
    atlas, query = tissue([0, 60, 20, 40, 20]), ad.concat([tissue([20] * 5, name, bias=0.3) for name in "ab"])
    query.obsm["X_umap"] = np.zeros((200, 2))
    atlas.write_h5ad("atlas.h5ad")
    query.write_h5ad("query.h5ad")
    assert "140 cells and 300 genes" in run("reference atlas.h5ad atlas.npz --label-key type --n-comps 10").out
    return atlas, query


def test_the_commands_do_what_python_does(run, files):
    atlas, query = files
    said = run("map query.h5ad out.h5ad --reference atlas.npz --batch-key batch").out
    cs.pp.map_query(query, cs.Reference.from_anndata(atlas, "type", n_comps=10), "batch")
    found = ad.read_h5ad("out.h5ad")
    assert "Labelled 160 of 200 cells" in said
    assert list(found.obs["condo_label"].astype(str)) == list(query.obs["condo_label"].astype(str))
    np.testing.assert_allclose(found.obsm["X_condo"], query.obsm["X_condo"], atol=1e-4)
    np.testing.assert_allclose(found.layers["condo"].toarray(), query.layers["condo"].toarray(), atol=1e-5)
    assert (found.X != query.X).nnz == 0
    assert "X_umap" in found.obsm
    assert cs.Correction.from_anndata(found).sources == ("a", "b")


def test_further_keys_and_gene_symbols(run, files):
    atlas, query = files
    atlas.obs["time"], atlas.obsm["X_umap"] = atlas.obs["type"].cat.codes * 1.0, atlas.X[:, :2].toarray()
    query.var["symbol"], query.var_names = query.var_names, "ENSG" + query.var_names
    atlas.write_h5ad("atlas.h5ad")
    query.write_h5ad("query.h5ad")
    run("reference atlas.h5ad more.npz --label-key type --transfer-keys time X_umap")
    run("map query.h5ad out.h5ad --reference more.npz --batch-key batch --gene-symbols symbol")
    reference = cs.Reference.from_anndata(atlas, "type", transfer_keys=["time", "X_umap"])
    cs.pp.map_query(query, reference, "batch", gene_symbols="symbol")
    found = ad.read_h5ad("out.h5ad")
    np.testing.assert_allclose(found.obs["condo_time"], query.obs["condo_time"], atol=1e-4)
    np.testing.assert_allclose(found.obsm["X_condo_umap"], query.obsm["X_condo_umap"], atol=1e-3)


def test_mistakes_name_the_flags_and_write_nothing(run, files, tmp_path):
    assert "--label-key" in run("map query.h5ad out.h5ad --reference atlas.npz --label-key batch", 1).err
    assert "not a saved condo_sc reference" in run("map query.h5ad out.h5ad --reference atlas.h5ad", 1).err
    assert "--label-key 'kind'" in run("reference atlas.h5ad other.npz --label-key kind", 1).err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["atlas.h5ad", "atlas.npz", "query.h5ad"]


def test_a_table_gains_a_site(run):
    adata = cs.datasets.simulate(60, 50, n_types=2, sparse=False)
    for name in ("v1", "v2"):
        part = adata[adata.obs["batch"] == name]
        part.to_df().T.to_csv(f"{name}.csv")
        part.obs.to_csv(f"{name}-sheet.csv")
    run("reference v1.csv study.npz --samples v1-sheet.csv --label-key cell_type")
    run("map v2.csv out.csv --samples v2-sheet.csv --reference study.npz --label-key cell_type")
    expected = cs.pp.correct(adata, "batch", "cell_type", target="v1", out=True)[adata.obs["batch"] == "v2"]
    np.testing.assert_allclose(pd.read_csv("out.csv", index_col=0).T, expected, atol=1e-4)


def test_a_site_is_normalised_as_its_reference_was_and_gets_its_labels(run, tmp_path):
    for name, part in zip(("study", "site"), reads.halves(reads.samples(24, depth=3)), strict=True):
        part.to_df().T.to_csv(tmp_path / f"{name}.csv")
        part.obs.to_csv(tmp_path / f"{name}-sheet.csv")
    run("reference study.csv r.npz --samples study-sheet.csv --label-key group --log-cpm")
    command = "map site.csv out.csv --samples site-sheet.csv --reference r.npz --log-cpm"
    run(command)
    assert list(pd.read_csv(tmp_path / "out.csv", index_col=0).index) == list(cs.Reference.load("r.npz").genes)
    assert pd.read_csv(tmp_path / "out-labels.csv", index_col=0)["condo_label"].to_dict() == part.obs["group"].to_dict()
    (tmp_path / "out.csv").unlink()
    assert "out-labels.csv' exists" in run(command, 1).err


@pytest.mark.parametrize("kind", ["h5ad", "zarr"])
def test_every_command_reads_raw(run, tmp_path, kind):
    adata = reads.logged(reads.cells(240))
    stored.save(reads.from_seurat(adata), tmp_path / f"in.{kind}")
    assert "--use 'raw'" in run(f"reference in.{kind} r.npz --label-key type", 1).err
    run(f"reference in.{kind} r.npz --label-key type --use raw")
    run(f"map in.{kind} a.{kind} --reference r.npz --use raw --key-added atlas")
    run(f"integrate a.{kind} b.{kind} --batch-key batch --use raw --key-added X_all --n-comps 5")
    design = "--batch-key batch --confounder-keys type --target b0"
    run(f"correct b.{kind} c.{kind} {design} --use raw --key-added fixed --report page.html")
    run(f"test c.{kind} genes.csv --key group --group case --reference ctrl --sample-key donor --use raw")
    result = stored.load(tmp_path / f"c.{kind}")
    stored.assert_same(result.layers["fixed"], cs.pp.correct(adata, "batch", "type", target="b0", out=True)[:, :100])
    stored.assert_same(result.raw.X, adata.X)
    assert list(result.obs["atlas_label"]) == list(adata.obs["type"])
    assert set(result.obsm) == {"X_atlas", "X_all"}
    assert len(pd.read_csv(tmp_path / "genes.csv")) == adata.n_vars


def test_a_command_replaces_only_its_own_results(run, tmp_path):
    stored.save(reads.logged(reads.cells(240)), tmp_path / "in.h5ad")
    run("reference in.h5ad r.npz --label-key type")
    run("integrate in.h5ad a.h5ad --batch-key batch --n-comps 5")
    run("integrate a.h5ad b.h5ad --batch-key batch --n-comps 4")
    assert "result of integrate" in run("map b.h5ad c.h5ad --reference r.npz", 1).err
    run("map b.h5ad c.h5ad --reference r.npz --key-added atlas")
    assert {"X_condo", "X_atlas"} <= set(stored.load(tmp_path / "c.h5ad").obsm)
