"""Drift within a study that has one batch."""

import anndata as ad
import numpy as np
import pytest
from studies import annotate

import condo_sc as cs


@pytest.fixture
def study():
    """The samples, and their values without the drift."""
    rng, order, case = np.random.default_rng(0), np.arange(80.0), np.arange(80) % 2
    clean = 15 + rng.normal(0, 0.2, (80, 60)) + np.outer(case, rng.normal(size=60))
    drift = np.outer(np.sin(order / 20), rng.normal(size=60))
    return annotate(clean + drift - drift.mean(axis=0), order=order, group=np.where(case, "case", "ctrl")), clean


def test_the_drift_goes_and_the_biology_stays(study):
    adata, clean = study
    assert (cs.pp.correct(adata, None, "group", remove="order", out=True) - clean).std() < (adata.X - clean).std() / 5


def test_it_is_saved_recorded_and_applied(study, tmp_path):
    adata = study[0]
    cs.pp.fit(adata, None, "group", remove="order").save(tmp_path / "drift.npz")
    cs.pp.correct(adata, None, "group", remove="order", key_added="flat")
    adata.write_h5ad(tmp_path / "flat.h5ad")
    recorded = cs.Correction.from_anndata(ad.read_h5ad(tmp_path / "flat.h5ad"))
    for correction in (cs.Correction.load(tmp_path / "drift.npz"), recorded):
        assert "'order'" in repr(correction)
        np.testing.assert_allclose(cs.pp.apply(adata[:9].copy(), correction, out=True), adata.layers["flat"][:9])


@pytest.mark.parametrize("options", [{}, {"remove": []}, {"remove": "order", "target": "a"}])
def test_without_batches_there_must_be_something_to_remove(study, options):
    with pytest.raises(ValueError, match="Name the column of batches"):
        cs.pp.correct(study[0], None, "group", **options)


def test_a_column_of_one_batch_points_here(study):
    study[0].obs["batch"] = "a"
    with pytest.raises(ValueError, match="batch_key=None"):
        cs.pp.correct(study[0], "batch", "group", remove="order")
