import anndata as ad
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from stored import (
    DESIGN,
    LAYOUTS,
    assert_rest_kept,
    assert_same,
    cells,
    contents,
    dense,
    furnished,
    in_memory,
    load,
    save,
)

import condo_sc as cs


@pytest.mark.parametrize(
    ("layout", "kind", "new"),
    [
        *((name, "h5ad", "h5ad") for name in LAYOUTS),
        ("csr", "h5ad", "zarr"),
        ("csc", "zarr", "h5ad"),
        ("dense", "zarr", "zarr"),
    ],
)
@pytest.mark.filterwarnings("ignore:X is corrected, but")
def test_correct_gives_the_result_in_memory_and_keeps_the_rest(run, tmp_path, layout, kind, new):
    adata = furnished(layout)
    path = save(adata, tmp_path / f"in.{kind}")
    before = contents(path)
    printed = run(f"correct in.{kind} out.{new} {DESIGN}")
    assert "Corrected 400 of 600 cells" in printed.out
    assert printed.err.count("\n") == 1
    assert "use_raw=False" in printed.err
    result, expected = load(tmp_path / f"out.{new}"), in_memory(adata)
    assert type(result.X) is type(adata.X)
    assert_same(result.X, expected.X)
    target = (adata.obs["batch"] == "v1").to_numpy()
    np.testing.assert_array_equal(dense(result.X)[target], dense(adata.X)[target])
    pd.testing.assert_frame_equal(cs.get.parameters(result), cs.get.parameters(expected))

    assert_rest_kept(result, adata, X=False)
    assert_same(ad.experimental.read_lazy(tmp_path / f"out.{new}").X, expected.X)
    assert contents(path) == before
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize(
    ("flags", "options", "slot"),
    [
        ("--no-keep-zeros --no-nonnegative", {"keep_zeros": False, "nonnegative": False}, "X"),
        ("--no-shrink --prior sum --n-jobs 1", {"shrink": False, "prior": "sum"}, "X"),
        ("--source v3 --model linear", {"source": "v3", "model": "linear"}, "X"),
        ("--genes chosen", {"genes": "chosen"}, "X"),
        ("--genes gene3 gene7", {"genes": ["gene3", "gene7"]}, "X"),
        ("--fit-on control", {"fit_on": "control"}, "X"),
        ("--key-added fixed", {"key_added": "fixed"}, "layers.fixed"),
        ("--layer counts --no-keep-zeros", {"layer": "counts", "keep_zeros": False}, "layers.counts"),
        ("--obsm frame", {"obsm": "frame"}, "obsm.frame"),
        ("--obsm X_pca --key-added fixed", {"obsm": "X_pca", "key_added": "fixed"}, "obsm.fixed"),
        (
            "--obsm X_pca --transform-type affine --covariance shrinkage",
            {"obsm": "X_pca", "transform_type": "affine", "covariance": "shrinkage"},
            "obsm.X_pca",
        ),
        ("--layer counts --transform-type affine", {"layer": "counts", "transform_type": "affine"}, "layers.counts"),
        ("--obsm X_pca --divergence mmd --rng 3", {"obsm": "X_pca", "divergence": "mmd", "rng": 3}, "obsm.X_pca"),
    ],
)
@pytest.mark.filterwarnings("ignore:X is corrected, but")
def test_options_mean_what_they_do_in_python(run, tmp_path, flags, options, slot):
    adata = furnished()
    adata.obs["control"] = np.arange(600) % 3 > 0
    save(adata, tmp_path / "in.h5ad", compression="gzip")
    run(f"correct in.h5ad out.h5ad {DESIGN} {flags}")
    result, expected = load(tmp_path / "out.h5ad"), in_memory(adata, **options)
    assert_same(result.X, expected.X)
    if slot != "X":
        attribute, key = slot.split(".")
        np.testing.assert_allclose(*(dense(getattr(a, attribute)[key]) for a in (result, expected)), atol=1e-5)
    assert cs.Correction.from_anndata(result).options == cs.Correction.from_anndata(expected).options
    with h5py.File(tmp_path / "out.h5ad") as file:
        assert (file["X/data"] if sp.issparse(result.X) else file["X"]).compression == "gzip"


def test_numbered_groups_and_an_imported_kernel(run, tmp_path, monkeypatch):
    adata = cells(age=True)
    adata.obs["cluster"] = adata.obs["cell_type"].cat.codes
    save(adata, tmp_path / "in.h5ad")
    run("correct in.h5ad out.h5ad --batch-key batch --confounder-keys cluster --categorical cluster --target v1")
    result = load(tmp_path / "out.h5ad")
    assert_same(result.X, in_memory(adata).X)
    assert result.obs["cluster"].dtype.kind == "i"

    (tmp_path / "my_kernels.py").write_text("def alike(a, b):\n    return 1.0 if a == b else 0.1\n")
    monkeypatch.syspath_prepend(tmp_path)
    run(f"fit in.h5ad fit.npz {DESIGN} --kernel my_kernels:alike")
    assert cs.Correction.load(tmp_path / "fit.npz").options["kernel"] == "alike"


def test_fit_then_apply_to_unlabelled_cells_with_genes_in_another_order(run, tmp_path):
    adata = cells()
    save(adata, tmp_path / "in.h5ad")
    assert run(f"fit in.h5ad fit.npz {DESIGN} --quiet").out == ""
    run("apply in.h5ad all.h5ad --correction fit.npz")
    expected = in_memory(adata)
    assert_same(load(tmp_path / "all.h5ad").X, expected.X)

    chosen = (adata.obs["batch"] == "v2").to_numpy()
    new = adata[chosen][:, np.arange(39, 0, -1)].copy()
    new.obs = new.obs[[]]
    save(new, tmp_path / "new.zarr")
    assert "--source 'v2'" in run("apply new.zarr out.zarr --correction fit.npz", 1).err
    warning = run("apply new.zarr out.zarr --correction fit.npz --source v2").err
    assert warning.startswith("condo-sc: warning: 1 of the correction's genes")
    assert warning.count("\n") == 1
    assert_same(load(tmp_path / "out.zarr").X, dense(expected.X)[chosen, :0:-1])


def test_a_second_run_records_both_steps(run, tmp_path):
    adata = cells()
    save(adata, tmp_path / "in.h5ad")
    run(f"correct in.h5ad first.h5ad {DESIGN} --source v2")
    run(f"correct first.h5ad second.h5ad {DESIGN} --source v3")
    result = load(tmp_path / "second.h5ad")
    assert_same(cs.pp.apply(adata, cs.Correction.from_anndata(result), out=True), result.X)
    assert "already corrected" in run(f"correct second.h5ad third.h5ad {DESIGN}").err


def test_integers_wide_indices_and_positions_stored_twice(run, tmp_path):
    adata = cells()
    X = adata.X
    parts = np.repeat(np.ceil(X.data), 2).astype(np.int16), np.repeat(X.indices, 2), 2 * X.indptr
    adata.X = sp.csr_matrix(parts, X.shape)
    with h5py.File(save(adata, tmp_path / "in.h5ad"), "r+") as file:
        del file["X/indices"]
        file["X/indices"] = parts[1].astype(np.int64)
    assert "raw counts" in run(f"correct in.h5ad out.h5ad {DESIGN}").err
    with pytest.warns(UserWarning, match="raw counts"):
        assert_same(load(tmp_path / "out.h5ad").X, in_memory(adata).X)


def test_demo_mixes_the_batches_and_keeps_the_cancer(run):
    rows = {line.split()[0]: line.split()[1:3] for line in run("demo").out.splitlines() if line}
    np.testing.assert_allclose([float(rows[name][0]) for name in ("batch", "cancer")], [0.09, 0.28], atol=0.005)
    assert float(rows["batch"][1]) < 0
    assert float(rows["cancer"][1]) > 0.3
