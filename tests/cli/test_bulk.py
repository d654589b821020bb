"""A study from counts or intensities to a list of genes."""

import numpy as np
import oracles
import pandas as pd
import pytest
from stored import load

import condo_sc as cs

FIT = "--samples sheet.csv --batch-key batch --confounder-keys group --target a"
TEST = "--key group --group case --reference control --batch-key batch"


@pytest.fixture
def counts(tmp_path):
    adata = oracles.counts()
    adata.X[:, -1] = 0
    table = adata.to_df().T.rename(columns="bam/{}.bam".format)
    table.insert(0, "symbol/alias", "=" + table.index)
    table.to_csv(tmp_path / "counts.tsv", sep="\t")
    table.iloc[:, [0, 8]].to_csv(tmp_path / "new.csv")
    adata.obs.to_csv(tmp_path / "sheet.csv")
    adata.copy().write_h5ad(tmp_path / "counts.h5ad")
    return adata


def values(path):
    return pd.read_csv(path, index_col=0).select_dtypes("number").T


def test_correct_logs_first(run, tmp_path, counts):
    said = run(f"correct counts.tsv out.csv {FIT} --log-cpm --min-count 30")
    assert "'bam/s0.bam' as 's0'" in said.err
    cs.pp.log_cpm(counts, min_count=30)
    assert f"Kept {counts.n_vars} of" in said.out
    cs.pp.correct(counts, "batch", "group", target="a")
    np.testing.assert_allclose(values(tmp_path / "out.csv"), counts.X)
    run(f"correct counts.h5ad out.h5ad {FIT.removeprefix('--samples sheet.csv')} --log-cpm --min-count 30")
    np.testing.assert_allclose(load(tmp_path / "out.h5ad").X, counts.X)
    run(f"correct counts.tsv table.h5ad {FIT} --log-cpm")
    assert load(tmp_path / "table.h5ad").var["symbol_alias"].iloc[0] == "=g0"


@pytest.mark.parametrize("flag", ["--log-cpm", "--log-intensities"])
@pytest.mark.parametrize("repeated", [True, False])
def test_a_new_sample_needs_no_sheet_and_is_logged_as_in_the_fit(run, tmp_path, counts, flag, repeated):
    run(f"correct counts.tsv all.csv {FIT} {flag}")
    run(f"fit counts.tsv fit.npz {FIT} {flag}")
    assert "as in the fit" in run(f"apply new.csv one.csv --correction fit.npz --source b {flag * repeated}").out
    # A new sample's library size is found against the mean of the fitted ones.
    expected, error = values(tmp_path / "all.csv").iloc[[7]], 0.05 if flag == "--log-cpm" else 1e-8
    pd.testing.assert_frame_equal(values(tmp_path / "one.csv"), expected, atol=error)


def test_zeros_become_missing_intensities(run, tmp_path, counts):
    run(f"correct counts.tsv out.csv {FIT} --log-intensities --normalise none")
    target = counts.to_df()[:5]
    np.testing.assert_allclose(values(tmp_path / "out.csv")[:5], np.log2(target.mask(target == 0)))


@pytest.mark.parametrize("target", ["1", "1.0"])
def test_a_batch_that_pandas_wrote_as_a_float(run, tmp_path, counts, target):
    run(f"correct counts.tsv expected.csv {FIT} --log-cpm")
    counts.obs.assign(batch=[1.0] * 5 + [2.0] * 5).rename(columns=str.title).to_csv(tmp_path / "sheet.csv")
    run(f"fit counts.tsv fit.npz {FIT.removesuffix('a')} {target} --log-cpm")
    run("apply counts.tsv out.csv --samples sheet.csv --correction fit.npz")
    pd.testing.assert_frame_equal(values(tmp_path / "out.csv"), values(tmp_path / "expected.csv"), atol=0.1)


@pytest.mark.parametrize("files", ["counts.h5ad out.csv", "counts.tsv out.xlsx --samples sheet.csv"])
def test_the_list_of_genes(run, tmp_path, counts, files):
    out = run(f"test {files} {TEST} --covariate-keys age").out
    expected = cs.tl.differential_expression(
        counts, "group", "case", "control", batch_key="batch", covariate_keys="age"
    )
    found = (pd.read_excel if "xlsx" in files else pd.read_csv)(tmp_path / files.split()[1], index_col="gene")
    pd.testing.assert_frame_equal(found[expected.columns], expected.sort_values("p"))
    assert f"{((expected['fdr'] < 0.05) & (expected['t'] > 0)).sum()} are up" in out
    if "xlsx" in files:
        assert list(found["symbol/alias"]) == list("=" + found.index)


@pytest.mark.parametrize(
    ("flags", "options", "said"),
    [
        ("--term genotype:drug", {"term": "genotype:drug"}, "are up"),
        ("--term stage", {"term": "stage"}, "differ"),
        ("--contrast stage[c]=1 stage[b]=-1", {"contrast": {"stage[c]": 1, "stage[b]": -1}}, "are up"),
    ],
)
def test_a_formula(run, tmp_path, flags, options, said):
    adata, design = oracles.counts("factorial"), "~C(batch)+stage+genotype*drug"
    adata.to_df().T.to_csv(tmp_path / "counts.csv")
    adata.obs.to_csv(tmp_path / "sheet.csv")
    out = run(f"test counts.csv out.csv --samples sheet.csv --design {design} {flags}").out
    assert "24 samples" in out
    assert said in out
    expected = cs.tl.differential_expression(adata, design=design, **options).sort_values("p", kind="stable")
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "out.csv", index_col="gene"), expected)


def test_drift_in_a_single_batch(run, tmp_path, counts):
    drift = "--samples sheet.csv --confounder-keys group --remove age --log-intensities"
    run(f"correct counts.tsv out.csv {drift}")
    run(f"fit counts.tsv fit.npz {drift}")
    run("apply counts.tsv again.csv --samples sheet.csv --correction fit.npz")
    cs.pp.log_intensities(counts)
    for name in ("out.csv", "again.csv"):
        np.testing.assert_allclose(
            values(tmp_path / name), cs.pp.correct(counts, None, "group", remove="age", out=True)
        )


def test_a_file_s_log_base_and_cell_types(run, tmp_path):
    adata = cs.datasets.simulate(600, 40)
    adata.obs["donor"] = np.arange(600) % 6
    adata.obs["group"], adata.uns["log1p"] = np.where(adata.obs["donor"] < 3, "case", "control"), {"base": 2}
    adata.write_h5ad(tmp_path / "cells.h5ad")
    out = run(f"test cells.h5ad out.tsv {TEST} --sample-key donor --by cell_type").out
    assert "base 2." in out
    assert "type1: 3 against 3 samples" in out
    assert pd.read_csv(tmp_path / "out.tsv", sep="\t")["cell_type"].is_monotonic_increasing


def test_mistakes(run, tmp_path, counts):
    run(f"fit counts.tsv fit.npz {FIT} --log-cpm")
    run(f"correct counts.tsv logged.csv {FIT} --log-cpm")
    for command, message in {
        f"correct logged.csv out.csv {FIT} --log-cpm": "leave out --log-cpm",
        f"correct counts.tsv out.csv {FIT} --min-count 3": "is for --log-cpm",
        "apply new.csv out.csv --correction fit.npz --source b --log-intensities": "fitted with --log-cpm",
        "apply new.csv out.csv --correction fit.npz": "--samples",
        f"test counts.h5ad out.csv {TEST.replace('--group case', '--group cases')}": "--group 'cases' is not in",
    }.items():
        assert message in run(command, 1).err
    assert not (tmp_path / "out.csv").exists()
