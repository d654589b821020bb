"""No map of logarithms raises a new cell's value beyond those that its fit saw."""

import anndata as ad
import numpy as np
import pytest
from studies import CONTAINERS, annotate, dense, fitted

import condo_sc as cs

pytestmark = pytest.mark.filterwarnings("ignore:The target")


@pytest.fixture(scope="module")
def cells():
    """Cells whose source has gene 0 far too low, and new ones of the source that have it ever higher."""
    rng = np.random.default_rng(0)
    values = np.log1p(5 * rng.poisson(np.exp(rng.normal(-1, 1.3, 60)), (400, 60)))
    values[:, 0] = np.repeat([5, 1], 200) + rng.normal(0, 0.2, 400)
    adata = annotate(values, batch=np.repeat(["t", "s"], 200), type=np.tile(["A", "B"], 200))
    new = adata[200:].copy()
    new.X[:, 0] = np.linspace(0.5, 8, 200)
    return adata, new


def check(result, adata, new):
    own, result = new.X[:, 0], dense(result)[:, 0]
    assert (result <= np.maximum(1.02 * adata.X.max(), own + 1e-9)).all()
    assert (result >= own - 1e-9).all()
    assert result[np.argmax(own > 1)] > 2.5


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize(
    "options",
    [{}, {"keep_zeros": True}, {"keep_zeros": False}, {"transform_type": "shift"}, {"transform_type": "local"}],
    ids=str,
)
def test_new_cells_stay_under_the_ceiling(cells, container, options):
    adata, new = cells
    other = ad.AnnData(CONTAINERS[container](new.X), new.obs, new.var)
    check(cs.pp.apply(other, fitted(adata, **options), out=True), adata, new)


@pytest.mark.parametrize(
    "options", [{"target": "t"}, {"target": "t", "divergence": "mmd"}, {"within": "type"}], ids=str
)
@pytest.mark.parametrize("floor", [0, 2])
def test_files_and_records_keep_the_ceiling(cells, tmp_path, options, floor):
    adata, new = (ad.AnnData(part.X + floor, part.obs, part.var) for part in cells)
    done = cs.pp.correct(adata, "batch", [], copy=True, **options)
    cs.Correction.from_anndata(done).save(tmp_path / "map.npz")
    check(cs.pp.apply(new, cs.Correction.load(tmp_path / "map.npz"), out=True) - floor, *cells)


def test_features_of_any_other_kind_are_mapped_along_a_line():
    rng = np.random.default_rng(0)
    source, target = (unit * rng.gamma(2, 1, (300, 3)) * (rng.random((300, 3)) < 0.9) for unit in (1, 3))
    kinds = np.zeros((300, 1), int).astype(str)
    result = cs.ConDoAdapter().fit(source, target, kinds, kinds).transform(np.full((1, 3), 100.0))
    assert (result > 200).all()
