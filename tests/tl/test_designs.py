"""Formulas, against limma and against the two-group call."""

import anndata as ad
import numpy as np
import oracles
import pandas as pd
import pytest
from reads import UP, cells, samples

import condo_sc as cs

compare = cs.tl.differential_expression


@pytest.fixture
def adata():
    return oracles.counts("factorial")


LATER = {"stage[c]": 1, "stage[a]": -0.5, "stage[b]": -0.5}


@pytest.mark.parametrize(
    ("name", "logged", "options"),
    [
        ("interaction", False, {"design": "~ batch + genotype * drug", "term": "genotype:drug"}),
        ("interaction", False, {"design": "drug * genotype + C(batch)", "term": "genotype : drug"}),
        ("paired", False, {"design": "~ mouse + drug", "term": "drug"}),
        ("paired", False, {"design": "~ drug", "term": "drug[T.yes]", "sample_key": "mouse"}),
        ("paired", False, {"key": "drug", "group": "yes", "reference": "no", "sample_key": "mouse"}),
        ("trait", False, {"design": "~ batch + age", "term": "age"}),
        ("stages", True, {"design": "~ batch + stage", "term": "stage"}),
        ("stages", True, {"design": "~ 0 + stage + batch", "contrast": [LATER, {"stage[a]": 1, "stage[b]": -1}]}),
        ("curve", True, {"design": "~ batch + poly(age, 2)", "term": "age"}),
        ("contrast", True, {"design": "~ 0 + stage + batch", "contrast": LATER}),
        ("contrast", True, {"design": "~ batch + stage", "contrast": LATER}),
    ],
)
def test_designs_agree_with_limma(adata, name, logged, options):
    adata.X = np.log2(adata.X + 1) if logged else adata.X
    expected = oracles.table("factorial_results", f"{name}.")
    np.testing.assert_allclose(compare(adata, **options).loc[expected.index, expected.columns], expected, rtol=1e-5)


def test_three_kinds_of_bladder_agree_with_limma():
    result, expected = (
        compare(cs.datasets.bladderbatch(), design="~ batch + cancer", term="cancer"),
        oracles.table("bladderbatch", "any."),
    )
    np.testing.assert_allclose(result.loc[expected.index, expected.columns], expected, rtol=1e-5)
    assert list(result.columns[:2]) == result.attrs["tested"]


def test_a_group_s_mean_needs_no_constant(adata):
    adata.X = np.log2(adata.X + 1)
    result = compare(adata, design="~ 0 + stage", contrast={"stage[b]": 1})
    np.testing.assert_allclose(result["logfoldchange"], adata[adata.obs["stage"] == "b"].X.mean(axis=0))


def test_the_first_category_is_the_baseline_and_any_name_is_a_name(adata):
    expected, name = compare(adata, design="~ batch + drug", term="drug"), "print('x') + a:b"
    adata.obs[name] = pd.Categorical(adata.obs["drug"], ["yes", "no"])
    np.testing.assert_allclose(compare(adata, design=f"~ batch + `{name}`", term=name)["t"], -expected["t"])
    np.testing.assert_allclose(compare(adata, name, "yes", "no", batch_key="batch")["t"], expected["t"])


def test_a_formula_on_pooled_cells_is_the_two_group_test_in_each_type():
    adata, pooled = cells(), {"sample_key": "donor", "by": "type"}
    expected = compare(adata, "group", "ctrl", "case", batch_key="batch", **pooled)
    found = compare(adata, design="~ batch + group", term="group", **pooled)
    pd.testing.assert_frame_equal(found[["type", "t", "fdr"]], expected[["type", "t", "fdr"]])
    assert set(found["n"]) == {8}


def test_patients_nested_in_a_genotype(adata):
    nested = "~ genotype + genotype:mouse + genotype:drug"
    with pytest.warns(UserWarning, match="cannot be told apart"):
        found = compare(
            adata, design=nested, contrast={"genotype[mutant]:drug[yes]": 1, "genotype[control]:drug[yes]": -1}
        )
    expected = compare(adata, design="~ genotype * drug", term="genotype:drug", sample_key="mouse")
    np.testing.assert_allclose(found["t"], expected["t"], rtol=1e-6)


@pytest.mark.parametrize(
    "design",
    [
        "~ drug + I(open('made', 'w').write('x'))",
        "~ drug + {open('made', 'w')}",
        "~ drug + age.to_csv('made')",
        "~ drug + np.save('made', age)",
        "~ drug + C(age, contrasts=open('made', 'w'))",
        "~ drug + log(`age`.to_csv('made'))",
        "~ drug + poly(age, degree=[open('made', 'w')])",
        "~ drug + I(age ** 2 ** 99)",
    ],
)
def test_a_formula_runs_no_code(adata, design, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match=r"runs no code|powers"):
        compare(adata, design=design, term="drug")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"design": "~ mouse + genotype", "term": "genotype"}, r"'mouse\[m5\]'.*'genotype\[mutant\]' cannot be told"),
        ({"design": "~ genotype * mouse", "term": "genotype:mouse"}, r"no sample has 'genotype\[mutant\]:mouse\[m1\]'"),
        ({"design": "~ mouse * drug", "term": "drug"}, "needs replicates"),
        ({"design": "~ genotype * drug", "term": "stage"}, "Its terms are 'genotype', 'drug', 'genotype:drug'"),
        ({"design": "~ 0 + stage", "term": "stage"}, "groups' means"),
        ({"design": "~ stage", "contrast": {"stage[d]": 1}}, r"names 'stage\[d\]'"),
        ({"design": "~ stage", "contrast": {"stage[a]": 1}}, "sum to zero"),
        (
            {"design": "~ stage", "contrast": [LATER, LATER | {"stage[c]": 1.0}, {k: 2 * w for k, w in LATER.items()}]},
            "follows",
        ),
        ({"design": "~ stage"}, "one of term and contrast"),
        ({"design": "~ stage", "term": "stage", "batch_key": "batch"}, "whole model"),
        ({"design": "y ~ stage", "term": "stage"}, "nothing before"),
        ({"design": "~ stage +", "term": "stage"}, "is no formula"),
        ({"design": "~ log(age - age)", "term": "age"}, "not finite"),
        ({"design": "~ stge", "term": "stge"}, "not a column"),
        ({"design": "~ (stage + drug) ** 50", "term": "stage"}, "powers"),
        ({"term": "stage"}, "or else design"),
    ],
)
def test_refusals(adata, options, message):
    with pytest.raises((ValueError, KeyError), match=message):
        compare(adata, **options)


def test_other_groups_lend_their_variance():
    rng = np.random.default_rng(0)
    values = 8 + rng.normal(size=(12, 1500)) * 0.3 * np.sqrt(3 / rng.chisquare(3, 1500))
    values[:2, :150] += 1.5
    adata = ad.AnnData(values, pd.DataFrame({"group": np.repeat(list("abcdef"), 2)}).rename(index=str))
    everyone, alone = ((compare(one, "group", "a", "b")["fdr"][:150] < 0.05).sum() for one in (adata, adata[:4]))
    assert everyone > 2 * alone


@pytest.mark.parametrize(
    "options", [{"key": "group", "group": "case", "reference": "ctrl"}, {"design": "~ group", "term": "group"}]
)
def test_genes_that_only_a_small_group_expresses(options):
    adata = samples(80)[37:].copy()
    adata.X[3:, UP] = 0
    assert (compare(adata, **options)["fdr"].iloc[UP] < 0.05).all()


@pytest.mark.parametrize("seed", range(3))
def test_tiny_pools_give_no_false_calls(seed):
    rng, sizes = np.random.default_rng(seed), np.repeat([10, 300], 10)
    donor, rates = np.repeat(np.arange(20), sizes), np.exp(rng.normal(-2.5, 1.3, 400))
    obs = pd.DataFrame({"donor": donor, "group": np.where(donor < 10, "few", "many")}).rename(index=str)
    counts = rng.poisson(rates * rng.lognormal(0, 0.1, (20, 400))[donor]).astype(np.float32)
    assert (compare(ad.AnnData(counts, obs), "group", "few", "many", sample_key="donor")["fdr"] < 0.05).sum() <= 2
