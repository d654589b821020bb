import numpy as np
import pandas as pd
import pytest
from stored import load

import condo_sc as cs

DESIGN = "--samples samples.csv --batch-key batch --confounder-keys cancer --target 5"


@pytest.fixture
def adata(tmp_path):
    adata = cs.datasets.bladderbatch()[:, :30]
    adata = adata[adata.obs["batch"].isin(["2", "5"])].copy()
    adata.X = adata.X.astype(float)
    adata.obs["cancer"] = np.where(adata.obs["cancer"] == "Cancer", "yes", "no")  # Biopsies look like normal tissue.
    adata.obs["control"] = np.arange(adata.n_obs) % 6 > 0
    adata.to_df().T.to_csv(tmp_path / "expression.csv")
    adata.obs.iloc[::-1].assign(**{"mg/kg": 1.5, "notes": ["1", "2", "lost", *"3" * 34]}).to_csv(
        tmp_path / "samples.csv"
    )
    return adata


def assert_corrected(path, adata, sep=",", **options):
    table = pd.read_csv(path, index_col=0, sep=sep).T
    assert list(table.index) == list(adata.obs_names)
    np.testing.assert_allclose(table, cs.pp.correct(adata, "batch", "cancer", target="5", out=True, **options))


@pytest.mark.parametrize(
    ("flags", "options"), [("", {}), ("--key-added k", {}), ("--fit-on control", {"fit_on": "control"})]
)
def test_correct(run, tmp_path, adata, flags, options):
    assert "18 of 37 samples" in run(f"correct expression.csv out.csv {DESIGN} {flags}").out
    assert_corrected(tmp_path / "out.csv", adata, **options)


@pytest.mark.parametrize("flags", ["", "--batch-key batch"])
def test_fit_then_apply(run, tmp_path, adata, flags):
    run(f"fit expression.csv fit.npz {DESIGN}")
    run(f"apply expression.csv out.tsv.gz --samples samples.csv --correction fit.npz {flags}")
    assert_corrected(tmp_path / "out.tsv.gz", adata, "\t")


@pytest.mark.parametrize("name", ["out.h5ad", "out.zarr"])
def test_the_output_may_be_anndata(run, tmp_path, adata, name):
    err = run(f"correct expression.csv {name} {DESIGN}").err
    assert "'mg_kg'" in err
    assert err.count("\n") == 1
    result = load(tmp_path / name)
    np.testing.assert_allclose(result.X, cs.pp.correct(adata, "batch", "cancer", target="5", out=True))
    assert (result.obs["mg_kg"] == 1.5).all()


def test_the_flags_that_errors_name_mend_them(run, tmp_path, adata):
    (tmp_path / "expression.csv").write_text(adata.to_df().T.to_csv(sep=";", decimal=","))
    (tmp_path / "samples.csv").write_bytes(("Échantillons\n" + adata.obs.to_csv()).encode("cp1252"))
    command = f"correct expression.csv out.tsv {DESIGN}"
    for flag, value in (("--samples-encoding", "cp1252"), ("--decimal", ",")):
        err = run(command, 1).err
        assert flag in err
        assert "Python" not in err
        command += f" {flag} {value}"
    run(command)
    assert pd.read_csv(tmp_path / "out.tsv", index_col=0, sep="\t", decimal=",").dtypes.eq(float).all()


def test_mistakes(run, adata):
    assert "same file" in run(f"correct expression.csv samples.csv {DESIGN} --overwrite", 1).err
    assert ".csv, .tsv" in run(f"correct expression.csv out.json {DESIGN}", 1).err
    assert "True or False" in run(f"correct expression.csv out.csv {DESIGN} --fit-on outcome", 1).err
