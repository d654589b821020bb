import numpy as np
import pytest
import scipy.sparse as sp

from condo_sc._maps.projection import Projection
from condo_sc._matrix import wrap
from condo_sc._matrix.operation import Assignment

CONTAINERS = [np.asarray, sp.csr_matrix, sp.csc_array]


@pytest.fixture
def case():
    rng = np.random.default_rng(0)
    values = rng.poisson(0.7, (40, 9)).astype(float)
    arrays = (rng.normal(size=shape) for shape in [(4,), (4, 3), (2, 3, 3), (2, 3)])
    return values, Projection(np.array([7, 0, 3, 4]), *arrays), Assignment(rng.integers(-1, 2, 40))


@pytest.mark.parametrize("container", CONTAINERS)
def test_each_cell_is_projected_and_then_moved_by_its_source(case, container):
    values, mapping, cells = case
    result = wrap(container(values), 1).collect(mapping, cells)
    for cell, source, point in zip(values, cells.source, result, strict=True):
        z = (cell[mapping.columns] - mapping.centre) @ mapping.loadings
        np.testing.assert_allclose(point, z if source < 0 else mapping.matrix[source] @ z + mapping.shift[source])


def test_it_follows_the_genes_to_other_columns(case):
    values, mapping, cells = case
    genes = np.array([4, -1, 7, 3, 1, 0])
    moved = wrap(values[:, genes], 1).collect(mapping.reindex(genes), cells)
    np.testing.assert_allclose(moved, wrap(values, 1).collect(mapping, cells))


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_value_that_is_not_finite_is_refused_only_in_a_gene_that_is_read(case, container, bad):
    values, mapping, cells = case
    values[5, 1] = bad
    assert np.isfinite(wrap(container(values), 1).collect(mapping, cells)).all()
    values[5, 3] = bad
    with pytest.raises(ValueError, match="NaN or infinite"):
        wrap(container(values), 1).collect(mapping, cells)
