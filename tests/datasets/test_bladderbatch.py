import anndata
import numpy as np
import pandas as pd

import condo_sc as cs


def test_values_are_those_of_the_r_package():
    adata = cs.datasets.bladderbatch()
    assert adata.shape == (57, 22283)
    assert adata.X.dtype == np.float32
    assert np.isfinite(adata.X).all()
    corners = adata[["GSM71019.CEL", "GSM71077.CEL"], ["1007_s_at", "AFFX-TrpnX-M_at"]].X
    np.testing.assert_allclose(corners, [[10.11516989, 3.47539714], [9.03914294, 3.57581636]], rtol=1e-7)


def test_design():
    obs = cs.datasets.bladderbatch().obs
    assert list(obs) == ["batch", "cancer", "outcome"]
    assert list(obs["batch"].cat.categories) == ["1", "2", "3", "4", "5"]
    counts = pd.crosstab(obs["batch"], obs["cancer"])[["Biopsy", "Cancer", "Normal"]]
    assert counts.to_numpy().tolist() == [[0, 11, 0], [0, 14, 4], [0, 0, 4], [5, 0, 0], [4, 15, 0]]


def test_each_call_gives_a_fresh_object_that_can_be_saved(tmp_path):
    cs.datasets.bladderbatch().X[:] = 0
    cs.datasets.bladderbatch().write_h5ad(tmp_path / "bladder.h5ad")
    assert anndata.read_h5ad(tmp_path / "bladder.h5ad").X.min() > 0
