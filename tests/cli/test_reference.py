import anndata as ad
import numpy as np
import pandas as pd
import pytest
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
