"""Where the cells on hand cannot judge a correction, nothing says that they do."""

import anndata as ad
import matplotlib.pyplot as plt
import pytest
from studies import study

import condo_sc as cs


@pytest.mark.parametrize("batch_key", [None, "batch"])
def test_a_query_alone_is_not_scored_and_is_told_how_to_be(tmp_path, batch_key):
    adata = cs.datasets.simulate(900, 100, n_batches=2 + bool(batch_key))
    atlas, query = adata[adata.obs["batch"] == "v1"].copy(), adata[adata.obs["batch"] != "v1"].copy()
    cs.pp.map_query(query, cs.Reference.from_anndata(atlas, "cell_type"), batch_key)
    with pytest.raises(ValueError, match="mapped onto a reference"):
        cs.metrics.evaluate(query)
    with pytest.warns(UserWarning, match="no scores"):
        assert "could not be checked" in cs.report(query, tmp_path / "page.html")
    assert cs.pl.parameters(query).collections
    plt.close("all")

    atlas.layers["condo"] = atlas.X
    both = ad.concat({"atlas": atlas, "query": query}, label="origin")
    gap = cs.metrics.evaluate(both, "origin", "cell_type", after="layers.condo").set_index("metric").loc["gap"]
    assert gap["after"] < gap["before"] / 2


@pytest.mark.filterwarnings("ignore:Too few cells")
def test_a_fold_without_replicates_does_not_count_noise_as_a_gap():
    adata = study({batch: {"A": 3, "B": 3} for batch in "tsu"}, n_genes=500).adata
    cs.pp.correct(adata, "batch", "type", target="t", key_added="condo")
    whole, folded = (cs.metrics.evaluate(adata, cv=cv).set_index("metric").loc["gap"] for cv in (None, 3))
    assert folded["before"] == pytest.approx(whole["before"], rel=0.25)
    assert folded["after"] < 0.8 * folded["before"]
