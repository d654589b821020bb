"""A correction that was told the labels cannot earn a good verdict by them."""

import anndata as ad
import numpy as np
import pytest
from studies import annotate, study

import condo_sc as cs
from condo_sc._report.chance import separations
from condo_sc.metrics._cells import Cells
from condo_sc.metrics._sample import Sample

pytestmark = [pytest.mark.filterwarnings("ignore::UserWarning"), pytest.mark.usefixtures("undrawn")]
EVEN = {batch: {"A": 20, "B": 20} for batch in "ts"}


def shuffled(adata, key, seed):
    adata = adata.copy()
    adata.obs[key] = np.random.default_rng(seed).permutation(adata.obs[key].to_numpy(object))
    return adata


def corrected(adata, keys="type", **options):
    cs.pp.correct(adata, "batch", keys, key_added="condo", **options)
    return adata


@pytest.mark.parametrize("options", [{}, {"transform_type": "local"}, {"transform_type": "affine"}])
def test_true_labels_pass_and_shuffled_ones_do_not(write, options):
    adata = study({batch: {"A": 60, "B": 60} for batch in "ts"}, 20).adata
    assert "than chance" not in write(corrected(adata.copy(), **options)).text
    page = write(corrected(shuffled(adata, "type", 0), **options))
    assert page.verdict == "unknown"
    assert "no better than chance" in page.text
    assert "are not blurred" not in page.text


def test_an_integration_that_was_given_shuffled_labels(write):
    adata = shuffled(cs.datasets.simulate(400, 60, n_types=3, sparse=False, skew=1), "cell_type", 0)
    cs.pp.integrate(adata, "batch", "cell_type", n_comps=8)
    assert "better than chance" in write(adata).text


def test_without_folds_the_uncorrected_values_are_tested(write):
    page = write(corrected(shuffled(study(EVEN).adata, "type", 0)), cv=None)
    assert "no better than chance" in page.text
    assert "Among the uncorrected samples" in page.text


def test_a_true_label_does_not_cover_for_an_empty_one(write):
    adata = study(EVEN).adata
    adata.obs["age"] = np.random.default_rng(0).uniform(20, 80, adata.n_obs)
    page = write(corrected(adata, ["type", "age"]))
    assert page.verdict == "mixed"
    assert "The labels in 'age' tell the samples apart no better than chance" in page.text


def test_the_test_holds_its_level_where_labels_go_with_a_batch_effect():
    batch, fold, p = np.repeat([0, 1], 24), np.arange(48) % 3, []
    label = np.r_[np.arange(24) < 6, np.arange(24) < 18].astype(int)
    cells = Cells(np.arange(48), batch, label, fold, ("t", "s"), np.array(["a", "b"]), np.array([1, 0]), ("x",), 48)
    for seed in range(60):
        rng = np.random.default_rng(seed)
        values = Sample("", rng.normal(size=(48, 40)) + 3 * rng.normal(size=(6, 40))[3 * batch + fold], cells.index)
        parts = [(cells[fold == k], values[fold == k]) for k in range(3)]
        p.append(separations(parts, annotate(values.values, x=label.astype(str)).obs, seed % 2, rng)[0].p)
    assert np.mean(np.array(p) <= 0.05) < 0.15
    assert 0.38 < np.mean(p) < 0.62


@pytest.mark.parametrize("n", [1, 2, 3])
def test_a_tiny_study_says_that_it_is_too_small(tmp_path, n):
    adata = corrected(study({batch: {"A": n, "B": n} for batch in "ts"}, 300).adata)
    headline = cs.report(adata, tmp_path / "page.html")
    assert "too few samples" in headline
    assert "better than chance" not in headline


def test_an_unbalanced_design_is_named_with_what_it_does_to_a_test(write):
    page = write(corrected(study({"t": {"A": 5, "B": 35}, "s": {"A": 35, "B": 5}}, 200).adata))
    assert page.verdict == "mixed"
    assert "The design is very unbalanced, so" in page.text
    assert f"{1 / (1 - 0.75**2):.1f} times" in page.text
    assert "balanced" not in write(corrected(study(EVEN).adata)).text.split("Methods")[0]


@pytest.mark.parametrize(("name", "key"), [("bulk_bottomly", "cell_type"), ("proteomics_bxd", "Diet")])
def test_real_studies(write, data_folder, name, key):
    adata = ad.read_h5ad(data_folder / f"{name}.h5ad")
    if name == "bulk_bottomly":
        adata = cs.pp.log_cpm(adata, copy=True)[:, ::8].copy()
    else:
        adata.X = np.log2(adata.X)
    page = write(corrected(adata.copy(), key))
    assert "The correction removed" in page.text
    assert "than chance" not in page.text
    for seed in range(2):
        assert "better than chance" in write(corrected(shuffled(adata, key, seed), key)).text
