import anndata
import numpy as np
import pandas as pd
from cell_types import make_cells

import condo_sc as cs
from condo_sc._cli import main


def test_the_command_writes_what_the_function_does(tmp_path, capsys):
    adata = make_cells([[80, 20, 40], [20, 80, 0]])
    adata.obs["label"] = adata.obs["truth"].where(adata.obs["batch"] == "b0")
    adata.write_h5ad(source := tmp_path / "in.h5ad")
    flags = ["--batch-key", "batch", "--label-key", "label", "--n-comps", "8"]
    assert main(["integrate", str(source), str(tmp_path / "out.h5ad"), *flags]) == 0
    assert "Found 3 states in 2 batches" in capsys.readouterr().out
    written = anndata.read_h5ad(tmp_path / "out.h5ad")
    cs.pp.integrate(adata, "batch", "label", n_comps=8)
    np.testing.assert_allclose(written.obsm["X_condo"], adata.obsm["X_condo"], atol=1e-5)
    pd.testing.assert_frame_equal(written.obs.astype(str), adata.obs.astype(str))
    assert written.uns["condo_inferred"]["condo_state"]["label_key"] == "label"
    assert (written.X != adata.X).nnz == 0


def test_it_also_writes_genes_a_report_and_a_map_that_apply_takes(run, tmp_path):
    make_cells([[80, 30, 40], [30, 80, 40]]).write_h5ad(tmp_path / "in.h5ad")
    run("integrate in.h5ad out.zarr --batch-key batch --layer-added fixed --save map.npz --report page.html")
    run("apply in.h5ad again.h5ad --correction map.npz")
    written, again = anndata.read_zarr(tmp_path / "out.zarr"), anndata.read_h5ad(tmp_path / "again.h5ad")
    np.testing.assert_allclose(again.obsm["X_condo"], written.obsm["X_condo"], atol=1e-4)
    assert (written.layers["fixed"] != written.X).nnz > 0
    assert "condo_state" in (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "--overwrite" in run("integrate in.h5ad new.h5ad --batch-key batch --save map.npz", 1).err


def test_several_columns_a_condition_and_an_embedding_reach_the_model_and_apply(run, tmp_path):
    adata = make_cells([[40, 30], [30, 40], [35, 35], [40, 25]])
    code = adata.obs["batch"].cat.codes
    adata.obs = adata.obs.assign(site=code // 2, group=code % 2)
    adata.obsm["X_own"] = adata.X @ np.random.default_rng(0).normal(size=(300, 40))
    adata.write_h5ad(tmp_path / "in.h5ad")
    flags = "--batch-key site --batch-key batch --confounder-keys group --strength 0.5 --obsm X_own"
    run(f"integrate in.h5ad out.h5ad {flags} --save map.npz --report page.html")
    run("apply in.h5ad again.h5ad --correction map.npz --obsm X_own")
    cs.pp.integrate(adata, ["site", "batch"], confounder_keys="group", strength=0.5, obsm="X_own")
    for name in ("out.h5ad", "again.h5ad"):
        np.testing.assert_allclose(anndata.read_h5ad(tmp_path / name).obsm["X_condo"], adata.obsm["X_condo"], atol=1e-3)
