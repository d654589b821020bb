import importlib

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from anndata import AnnData, read_h5ad
from matplotlib.colors import to_hex
from matplotlib.text import Text
from sklearn.decomposition import PCA
from sklearn.neighbors import NearestNeighbors

import condo_sc as cs

AWKWARD = ["_first", r"$\nonsense{$", "$5 or $6"]


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def corrected(confounders="cell_type", n_cells=300, **options):
    adata = cs.datasets.simulate(n_cells, 20, n_types=3, age=True, sparse=False, **options)
    cs.pp.correct(adata, "batch", confounders, target="v1", key_added="condo")
    return adata


def drawn_texts(axes):
    figure = np.ravel(axes)[0].figure
    figure.canvas.draw()
    return [text for text in figure.findobj(Text) if text.get_visible() and text.get_text()]


PLOTS = {
    "table": lambda adata, **kw: cs.pl.overlap(adata, "batch", "cell_type", target="v1", **kw),
    "histograms": lambda adata, **kw: cs.pl.overlap(adata, "batch", "age", target="v1", **kw),
    "pca": cs.pl.pca,
    "bars": lambda adata, **kw: cs.pl.gene(adata, adata.var_names[0], **kw),
    "bands": lambda adata, **kw: cs.pl.gene(adata, adata.var_names[0], x="age", **kw),
    "parameters": cs.pl.parameters,
}


@pytest.mark.parametrize("name", PLOTS)
def test_thirty_batches_with_awkward_names_are_drawn_as_typed(name):
    adata = cs.datasets.simulate(1500, 10, n_batches=30, n_types=3, age=True, sparse=False, skew=1)
    adata.obs["batch"] = adata.obs["batch"].cat.rename_categories(dict(zip(["v2", "v3", "v4"], AWKWARD, strict=True)))
    adata.obs["cell_type"] = adata.obs["cell_type"].cat.rename_categories(AWKWARD)
    adata.var_names = [rf"$\gene_{i}^$" for i in range(10)]
    cs.pp.correct(adata, "batch", "cell_type", target="v1", key_added="condo")
    texts = drawn_texts(PLOTS[name](adata))
    assert not [text for text in texts if "$" in text.get_text() and text.get_parse_math()]
    batches = set(adata.obs["batch"]) - {"v1"}
    boxes = [text.get_window_extent() for text in texts if text.get_text() in batches - set(AWKWARD)]
    assert batches <= {text.get_text() for text in texts}
    assert all(box.count_overlaps(boxes) == 1 for box in boxes)
    assert all(plt.gcf().bbox.contains(*box.max) and plt.gcf().bbox.contains(*box.min) for box in boxes)


@pytest.mark.parametrize(("name", "shape"), list(zip(PLOTS, [(), (), (2, 2), (2,), (2,), ()], strict=True)))
def test_given_axes_are_used_and_the_data_stay_as_they_are(name, shape):
    adata = corrected()
    given = plt.subplots(*shape)[1]
    assert list(np.ravel(PLOTS[name](adata, ax=given))) == list(np.ravel(given))
    assert all(ax.has_data() for ax in np.ravel(given))
    assert len(plt.get_fignums()) == 1
    assert list(adata.uns) == ["condo"]
    with pytest.raises(ValueError, match="ax must be"):
        PLOTS[name](adata, ax=plt.subplots(3)[1])


def test_colours_follow_the_categories_of_the_anndata():
    adata = corrected()
    adata.obs["batch"] = adata.obs["batch"].cat.set_categories(["unused", "v2", "v1"])
    adata.uns["batch_colors"] = ["#000000", "#112233", "#445566"]
    for ax in (cs.pl.pca(adata)[0, 1], cs.pl.gene(adata, "gene1")[1], cs.pl.parameters(adata)):
        box = ax.get_legend()
        shown = {t.get_text(): to_hex(h.get_color()) for t, h in zip(box.get_texts(), box.legend_handles, strict=True)}
        assert shown["v2"] == "#112233"
        assert shown.get("v1", "#445566") == "#445566"


def test_overlap_shows_counts_and_marks_what_cannot_be_corrected():
    ax = cs.pl.overlap(cs.datasets.bladderbatch(), "batch", "cancer", ["1", "3"], "5")
    rows, levels = ([text.get_text() for text in ticks] for ticks in (ax.get_yticklabels(), ax.get_xticklabels()))
    counts = {(rows[text.get_position()[1]], levels[text.get_position()[0]]): text.get_text() for text in ax.texts}
    assert counts == {
        ("5 (target)", "Biopsy"): "4",
        ("5 (target)", "Cancer"): "15",
        ("1", "Cancer"): "11",
        ("3 (unlinked)", "Normal"): "4",
    }
    assert ax.get_yticklabels()[2].get_color() == "firebrick"


def test_histograms_are_solid_on_the_shared_range():
    ax = cs.pl.overlap(corrected(n_cells=2000), "batch", "age")
    for patch in ax.patches[1::2]:
        top, edges, floor = patch.get_data()
        assert edges[:-1][top < floor][[0, -1]] == pytest.approx([40, 59], abs=2)


def test_pca_draws_the_components_of_each_side():
    adata = corrected(["cell_type", "age"])
    axes = cs.pl.pca(adata)
    assert axes.shape == (3, 2)
    for ax, values in zip(axes[0], (adata.X, adata.layers["condo"]), strict=True):
        expected = np.sort(np.abs(PCA(2).fit_transform(values)), axis=0)
        np.testing.assert_allclose(np.sort(np.abs(ax.collections[1].get_offsets()), axis=0), expected, atol=1e-3)


def test_uncorrected_data_with_missing_labels_and_values():
    adata = cs.datasets.simulate(200, 20, age=True, sparse=False)
    adata.obs.loc[adata.obs_names[::3], ["cell_type", "age"]] = np.nan
    adata.X[::7, 0] = np.nan
    axes = cs.pl.pca(adata, "batch", ["cell_type", "age"], max_cells=50)
    assert axes.shape == (3, 1)
    assert "missing" in [text.get_text() for text in drawn_texts(axes)]
    assert sum(len(dots.get_offsets()) for dots in axes[1, 0].collections) == 50
    (ax,) = cs.pl.gene(adata, "gene1", "batch", "age")
    assert np.isfinite(ax.lines[0].get_ydata()).all()


def test_bars_stand_at_the_means_of_the_levels():
    adata = corrected()
    for ax, values in zip(cs.pl.gene(adata, "gene2"), (adata.X, adata.layers["condo"]), strict=True):
        means = pd.Series(values[:, 1], adata.obs_names).groupby(
            [adata.obs["batch"], adata.obs["cell_type"]], observed=True
        )
        np.testing.assert_allclose(
            np.ravel([list(bars[0].get_ydata()) for bars in ax.containers]), means.mean(), rtol=1e-5
        )


def test_bands_follow_a_known_curve_and_spread():
    rng = np.random.default_rng(0)
    obs = pd.DataFrame({"batch": np.repeat(["a", "b"], 1000), "z": rng.uniform(0, 6, 2000)}).rename(index=str)
    truth = np.sin(obs["z"].to_numpy()) + rng.normal(0, 0.2, 2000)
    adata = AnnData(np.where(obs["batch"] == "b", 2 * truth + 5, truth)[:, None], obs=obs)
    cs.pp.correct(adata, "batch", "z", target="a", key_added="condo")
    for ax, (scale, shift) in zip(cs.pl.gene(adata, "0"), [(2, 5), (1, 0)], strict=True):
        z, mean = ax.lines[1].get_data()
        np.testing.assert_allclose(mean, scale * np.sin(z) + shift, atol=0.12 * scale)
        edge = ax.collections[2].get_paths()[0].vertices
        assert np.abs(edge[:, 1] - np.interp(edge[:, 0], z, mean)).mean() == pytest.approx(0.2 * scale, rel=0.15)


def test_parameters_names_the_extremes():
    adata = corrected()
    table = cs.get.parameters(adata).set_index("gene")
    ax = cs.pl.parameters(cs.Correction.from_anndata(adata), "v2", n_labels=4)
    ends = {*table[["scale", "shift"]].idxmax(), *table[["scale", "shift"]].idxmin()}
    assert ends <= {text.get_text() for text in ax.texts}
    assert all(text.xy == pytest.approx(table.loc[text.get_text(), ["shift", "scale"]].tolist()) for text in ax.texts)
    assert not cs.pl.parameters(adata, n_labels=0).texts


def test_pca_finds_the_component_that_the_first_two_hide():
    rng = np.random.default_rng(0)
    obs = pd.DataFrame({"batch": np.resize(["a", "b"], 400)}).rename(index=str)
    values = rng.normal(size=(400, 6)) * [9, 7, 5, 0.2, 1, 1]
    values[1::2, 3] += 5
    adata = AnnData(values, obs=obs, obsm={"X_other": values})
    assert cs.pl.pca(adata, "batch", [])[0, 0].get_title() == "Before (batches differ in PC4)"
    for components in ("batch", (1, 4)):
        ax = cs.pl.pca(adata, "batch", [], components=components)[0, 0]
        assert (ax.get_title(), ax.get_ylabel()[:3]) == ("Before", "PC4")
        assert np.abs(ax.collections[1].get_offsets()[:, 1]).min() > 1.5
    ax = cs.pl.pca(adata, "batch", [], after="obsm.X_other", components="batch")[0, 1]
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("X_other 1", "X_other 4")
    np.testing.assert_array_equal(np.sort(ax.collections[1].get_offsets()[:, 1]), np.sort(values[:, 3]))
    for components in ((0, 1), "first", (1, 7)):
        with pytest.raises(ValueError, match="components"):
            cs.pl.pca(adata, "batch", [], components=components)


def test_umap_parts_real_batches_before_and_blends_them_after(data_folder, monkeypatch):
    # umap imports pynndescent, which compiles for a minute although exact neighbours never call it.
    with monkeypatch.context() as patch:
        patch.setattr("numba.config.DISABLE_JIT", True)
        importlib.import_module("pynndescent")
    adata = read_h5ad(data_folder / "cellbench_3cl_2protocols.h5ad")[::2, ::10].copy()
    counts = adata.X.toarray()
    adata.X = np.log1p(1e3 * counts / counts.sum(axis=1, keepdims=True))
    adata.layers["centred"] = (
        adata.to_df() - adata.to_df().groupby(adata.obs["batch"], observed=True).transform("mean")
    ).to_numpy()
    strangers = []
    for ax in cs.pl.umap(adata, "batch", [], after="layers.centred")[0]:
        dots = ax.collections[1]
        near = NearestNeighbors(n_neighbors=5).fit(np.array(dots.get_offsets())).kneighbors(return_distance=False)
        red = dots.get_facecolors()[:, 0]
        strangers.append((red[near] != red[:, None]).mean())
    assert 2 * strangers[0] < strangers[1]
    assert not adata.obsm
    with pytest.raises(ValueError, match=r"cs\.pl\.pca"):
        cs.pl.umap(adata[::15], "batch", [])


def test_a_group_of_zeros_has_no_bar():
    adata = cs.datasets.simulate(300, 20, n_types=3)
    adata.X = adata.X.toarray()
    adata.X[adata.obs["cell_type"] == adata.obs["cell_type"].cat.categories[0], 0] = 0
    (ax,) = cs.pl.gene(adata, "gene1", "batch", "cell_type")
    ends = np.array([bars[2][0].get_segments() for bars in ax.containers])[..., 1]
    assert not ends[:, 0].any()
    assert ends.min() == 0 < ends.max()


def test_many_batches_give_a_table_of_means():
    adata = cs.datasets.simulate(900, 5, n_batches=24, n_types=2, sparse=False, skew=1)
    (ax,) = cs.pl.gene(adata, "gene1", "batch", "cell_type")
    means = adata.to_df()["gene1"].groupby([adata.obs["batch"], adata.obs["cell_type"]], observed=True).mean().unstack()
    rows = [text.get_text() for text in ax.get_yticklabels()]
    np.testing.assert_allclose(ax.images[0].get_array(), means.loc[rows], rtol=1e-5)


@pytest.mark.parametrize(("kind", "key_added"), [("location-scale", None), ("local", "condo"), ("affine", "condo")])
def test_parameters_shows_how_far_each_gene_moved(kind, key_added):
    adata = cs.datasets.simulate(300, 20, n_types=3, sparse=False)
    source, before = (adata.obs["batch"] == "v2").to_numpy(), adata.X.copy()
    cs.pp.correct(adata, "batch", "cell_type", target="v1", key_added=key_added, transform_type=kind)
    moved = ((adata.layers[key_added] if key_added else adata.X) - before)[source].mean(axis=0)
    ax = cs.pl.parameters(adata)
    np.testing.assert_allclose(np.sort(ax.collections[0].get_offsets()[:, 0]), np.sort(moved), atol=1e-3)
    assert adata.var_names[np.abs(moved).argmax()] in {text.get_text() for text in ax.texts}
    assert len(cs.pl.gene(adata, "gene1", before=AnnData(before, adata.obs, adata.var))) == 2


def test_compare_hatches_what_was_not_cross_validated():
    scores = {"mixing": [0.1, 0.8, 0.9], "harm": [0, 2, np.nan], "ilisi": np.nan}
    table = pd.DataFrame(scores | {"cross_validated": [False, True, False]}, ["uncorrected", *AWKWARD[:2]])
    harm, mixing = axes = cs.pl.compare(table)
    assert [(bar.get_width(), bool(bar.get_hatch())) for bar in mixing.patches] == [(0.1, 0), (0.8, 0), (0.9, 1)]
    assert harm.texts[2].get_text() == "n/a"
    assert {*AWKWARD[:2], "not cross-validated"} <= {text.get_text() for text in drawn_texts(axes)}


def test_bad_requests_open_no_figure():
    adata = corrected()
    with pytest.raises(KeyError, match="gene='ACTB' is not a feature"):
        cs.pl.gene(adata, "ACTB")
    with pytest.raises(KeyError, match="color='tissue'"):
        cs.pl.pca(adata, color="tissue")
    with pytest.raises(ValueError, match="source='v1' was not corrected"):
        cs.pl.parameters(adata, "v1")
    with pytest.raises(ValueError, match="no confounder"):
        cs.pl.gene(adata, "gene1", confounder_keys=[])
    adata.obs["barcode"] = adata.obs_names
    with pytest.raises(ValueError, match="300 levels"):
        cs.pl.gene(adata, "gene1", x="barcode")
    assert not plt.get_fignums()
