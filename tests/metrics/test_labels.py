import anndata as ad
import matplotlib.pyplot as plt
import numpy as np
import pytest
from tissue import TYPES, tissue

import condo_sc as cs


@pytest.fixture(scope="module")
def adata():
    sizes = {"a": [70, 30, 20, 80, 25], "b": [20, 90, 60, 15, 40], "c": [30, 30, 0, 0, 30]}
    adata = ad.concat([tissue(row, name, bias=0.4) for name, row in sizes.items()])
    kind, batch = adata.obs["type"].astype(str), adata.obs["batch"].astype(str)
    adata.obs["swapped"] = kind.where(batch != "b", kind.replace({"B": "$Mono", "Mono": "B"})).replace(
        {"Mono": "$Mono"}
    )
    adata.obs["own"] = batch + ":" + kind
    return adata


def test_right_labels_resemble_their_namesakes(adata):
    table = cs.metrics.labels(adata, "batch", "type").set_index(["batch", "label", "other_batch"])
    both = table.dropna(subset="same_name")
    assert (len(table), len(both)) == (26, 22)
    assert list(both["other_label"]) == list(both.index.get_level_values("label"))
    assert both["similarity"].min() > 0.85
    assert table.loc[("a", "Mono", "c"), "similarity"] < 0.3
    assert table.loc[("b", "CD4 T", "a"), "n_cells"] == 90
    assert (table["problem"] == "").all()


def test_a_swap_is_shown(adata):
    table = cs.metrics.labels(adata, "batch", "swapped", target="a")
    rows = table[(table["problem"] != "") & (table["batch"] == "b")]
    assert rows[["label", "problem"]].to_numpy().tolist() == [["$Mono", "looks like 'B'"], ["B", "looks like '$Mono'"]]
    assert (rows["same_name"] < 0.3).all()
    assert (table[["batch", "other_batch"]] == "a").any(axis=1).all()


@pytest.mark.parametrize("slot", [{}, {"obsm": "X_pca"}])
def test_clusters_that_share_no_name_are_paired_up(adata, slot):
    adata, values = adata.copy(), adata.X.toarray()
    adata.obsm["X_pca"] = values @ np.linalg.svd(values - values.mean(axis=0), full_matrices=False)[2][:15].T
    table = cs.metrics.labels(adata, "batch", "own", target="a", **slot).query("other_batch == 'a'")
    assert list(table["label"].str[2:]) == list(table["other_label"].str[2:])


def test_mistakes(adata):
    with pytest.raises(ValueError, match="fewer than two"):
        cs.metrics.labels(adata[adata.obs["batch"] == "a"], "batch", "type")
    with pytest.raises(ValueError, match="10 features"):
        cs.metrics.labels(adata[:, :3], "batch", "type")
    with pytest.raises(ValueError, match="limit is 200"):
        cs.metrics.labels(ad.AnnData(adata.X, adata.obs.assign(barcode=adata.obs_names)), "batch", "barcode")


def test_the_plot_frames_the_swap(adata):
    axes = cs.pl.labels(adata, "batch", "swapped", target="a")
    axes[0].figure.canvas.draw()
    assert [(ax.get_ylabel(), len(ax.patches)) for ax in axes] == [("b", 2), ("c", 0)]
    assert [text.get_text() for text in axes[0].get_yticklabels()] == ["B", "$Mono", "CD4 T", "CD8 T", "NK"]
    assert list(np.asarray(axes[0].images[0].get_array()).argmax(axis=1)) == list(range(len(TYPES)))
    plt.close(axes[0].figure)


def test_the_plot_takes_axes(adata):
    figure, own = plt.subplots(2)
    assert list(cs.pl.labels(adata, "batch", "type", ax=own)) == list(own)
    plt.close(figure)
