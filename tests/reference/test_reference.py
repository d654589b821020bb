import json
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from tissue import TYPES, tissue

import condo_sc as cs

FORMATS = Path(__file__).parents[1] / "formats"


@pytest.fixture(scope="module")
def atlas():
    return tissue([30, 60, 20, 40, 10])


@pytest.fixture
def saved(atlas, tmp_path):
    cs.Reference.from_anndata(atlas, "type", n_comps=8).save(tmp_path / "atlas.npz")
    return tmp_path / "atlas.npz"


def rewrite(path, header=(), **arrays):
    with np.load(path) as archive:
        contents = dict(archive)
    text = json.dumps(json.loads(contents["header"].tobytes()) | dict(header))
    np.savez(path, **contents | arrays | {"header": np.frombuffer(text.encode(), np.uint8)})


def test_a_loaded_reference_maps_as_the_original_and_does_not_change(atlas, saved, tmp_path):
    loaded, query = cs.Reference.load(saved), tissue([20] * 5, "new", bias=0.3)
    first, second = (
        cs.pp.map_query(query, one, copy=True) for one in (cs.Reference.from_anndata(atlas, "type", n_comps=8), loaded)
    )
    pd.testing.assert_frame_equal(first.obs, second.obs)
    np.testing.assert_array_equal(first.obsm["X_condo"], second.obsm["X_condo"])
    assert (first.layers["condo"] != second.layers["condo"]).nnz == 0
    assert loaded.n_cells.to_dict() == dict(zip(TYPES, [30, 60, 20, 40, 10], strict=True))
    assert "160 cells, 300 genes and 8 axes" in repr(loaded)
    loaded.save(tmp_path / "after.npz")
    with np.load(saved) as before, np.load(tmp_path / "after.npz") as after:
        assert all(np.array_equal(before[name], after[name]) for name in before)


def test_the_file_holds_no_cells_and_no_pickle(atlas, saved):
    with np.load(saved, allow_pickle=False) as archive:
        assert not any(atlas.n_obs in archive[name].shape for name in archive)
        assert atlas.obs_names[0].encode() not in archive["header"].tobytes()


@pytest.mark.parametrize("version", [1, 2])
def test_each_version_opens_and_labels(version):
    reference = cs.Reference.load(FORMATS / f"reference-v{version}.npz")
    query = tissue([20] * 5, "new", bias=0.3, n_genes=100)
    cs.pp.map_query(query, reference)
    if version > 1:
        np.testing.assert_allclose(query.obs["condo_rank"], [TYPES.index(one) for one in query.obs["type"]])
    assert (reference.label_key, list(reference.labels)) == ("type", TYPES)
    assert list(query.obs["condo_label"]) == list(query.obs["type"])


def test_a_later_version_asks_for_an_upgrade(saved):
    rewrite(saved, {"schema_version": 99})
    with pytest.raises(ValueError, match=r"version 99.*Upgrade"):
        cs.Reference.load(saved)


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_bytes(path.read_bytes()[:-200]),
        lambda path: path.write_bytes((FORMATS / "v1-genes.npz").read_bytes()),
        lambda path: rewrite(path, mean=np.zeros((1, 300))),
        lambda path: rewrite(path, axes_carry=np.full(8, np.nan)),
        lambda path: rewrite(path, sizes=np.zeros(5)),
        lambda path: rewrite(path, {"labels": ["B"]}),
    ],
)
def test_a_damaged_file_is_refused(saved, damage):
    damage(saved)
    with pytest.raises(ValueError, match="not a saved condo_sc reference"):
        cs.Reference.load(saved)


def test_cells_without_a_label_and_unused_categories_are_left_out(atlas):
    some = atlas.copy()
    some.obs["type"] = some.obs["type"].where(some.obs["type"] != "NK")
    some.layers["log"], some.X = some.X, some.X * 7
    found = cs.Reference.from_anndata(some, "type", layer="log")
    expected = cs.Reference.from_anndata(atlas[atlas.obs["type"] != "NK"], "type")
    assert found.labels == ("B", "CD4 T", "CD8 T", "Mono")
    np.testing.assert_allclose(found._axes.means, expected._axes.means, atol=1e-6)


def test_axes_read_the_marked_genes_or_those_that_vary(atlas):
    marked = atlas.copy()
    marked.var["highly_variable"] = np.arange(300) < 50
    assert cs.Reference.from_anndata(marked, "type")._axes.columns.tolist() == list(range(50))
    rng = np.random.default_rng(0)
    values = rng.binomial(1, np.linspace(0.02, 0.5, 4000), (200, 4000)) * 1.5
    values[:6, 0] = 3.5
    wide = ad.AnnData(values, obs=pd.DataFrame({"type": np.arange(200) < 6}, list(map(str, range(200)))))
    columns = cs.Reference.from_anndata(wide, "type", n_comps=2)._axes.columns
    assert 0 in columns
    assert 2000 <= len(columns) <= 3000


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"label_key": "celltype"}, KeyError, "not a column.*'type'"),
        ({"label_key": "barcode"}, ValueError, "160 labels for 160 cells"),
        ({"label_key": "score"}, ValueError, "holds fractions"),
        ({"label_key": "nothing"}, ValueError, "No cell has a label"),
        ({"label_key": "type", "layer": "log"}, KeyError, "no 'layers.log'"),
        ({"label_key": "type", "n_comps": 0}, ValueError, "n_comps must be"),
    ],
)
def test_mistakes(atlas, arguments, error, message):
    adata = atlas.copy()
    adata.obs = adata.obs.assign(barcode=adata.obs_names, score=np.linspace(0, 1, 160), nothing=np.nan)
    with pytest.raises(error, match=message):
        cs.Reference.from_anndata(adata, **arguments)


def test_bad_values_and_names(atlas):
    with pytest.raises(ValueError, match="No gene varies"):
        cs.Reference.from_anndata(ad.AnnData(np.full((160, 3), 0.1), atlas.obs), "type")
    with pytest.raises(ValueError, match="raw counts"):
        cs.Reference.from_anndata(ad.AnnData(atlas.X.expm1().rint(), atlas.obs), "type")
    repeated = atlas.copy()
    repeated.var_names = ["g1", *atlas.var_names[1:]]
    with pytest.raises(ValueError, match="'g1' are repeated"):
        cs.Reference.from_anndata(repeated, "type")
