import warnings

import numpy as np
import pytest
from cell_types import make_cells

import condo_sc as cs


def leaking(ambient):
    """Only the second batch has the third type, whose first gene is high, and leaks into the batch's other cells."""
    adata, rng = make_cells([[80, 80, 0], [80, 80, 60]], effect=0.2), np.random.default_rng(0)
    values, own = adata.X.toarray(), (adata.obs["truth"] == "t2").to_numpy()
    counts = rng.poisson(np.where(own, 300, np.where(adata.obs["batch"] == "b1", ambient, 0.2)))
    values[:, 0] = np.log1p(counts)
    adata.X, adata.var_names = values, ["globin", *adata.var_names[1:]]
    return adata, own


@pytest.mark.parametrize(("ambient", "target"), [(80, "b0"), (0.2, "b0"), (80, "b1")])
def test_a_marker_of_the_source_s_own_type_is_named_if_and_only_if_it_is_lost(ambient, target):
    adata, own = leaking(ambient)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        cs.pp.correct(adata, "batch", "truth", target=target, key_added="condo")
    lost = adata.layers["condo"][own, 0].mean() < adata.X[own, 0].mean() / 2
    named = [str(one.message) for one in caught if "that they mark" in str(one.message)]
    assert lost == (ambient > 1 and target == "b0")
    assert ["'globin'" in message for message in named] == [True] * int(lost)
