import numpy as np
import pytest

from condo_sc._matrix import wrap
from condo_sc._states import components
from condo_sc._states.components import find_components


@pytest.fixture
def study():
    rng = np.random.default_rng(0)
    batch = rng.integers(0, 3, 300)
    values = rng.normal(size=(300, 40)) * np.r_[9, 6, 4, np.ones(37)] + 20 * rng.normal(size=(3, 40))[batch]
    return values, batch


def find(values, batch):
    return find_components(wrap(values, 1), batch, np.arange(values.shape[1]), 3)


def test_the_axes_are_those_of_the_centred_batches_and_the_cells_are_not_centred(study):
    values, batch = study
    found = find(values, batch)
    means = np.array([values[batch == one].mean(axis=0) for one in range(3)])
    truth = np.linalg.svd(values - means[batch], full_matrices=False)[2][:3]
    np.testing.assert_allclose(np.abs(truth @ found.projection.loadings[:, :3]), np.eye(3), atol=1e-4)
    np.testing.assert_allclose(found.points, (values - values.mean(axis=0)) @ found.projection.loadings, atol=1e-4)


def test_a_sample_of_cells_and_genes_does_not_depend_on_their_order(study, monkeypatch):
    monkeypatch.setattr(components, "_SAMPLED_CELLS", 90)
    monkeypatch.setattr(components, "_SAMPLED_VALUES", 90 * 10)
    values, batch = study
    order, found = np.random.default_rng(1).permutation(300), find(values, batch)
    np.testing.assert_allclose(find(values[order], 2 - batch[order]).points, found.points[order], atol=1e-4)
    assert len(found.projection.columns) == 10
    assert list(found.projection.columns[:3]) == [0, 1, 2]


@pytest.mark.parametrize("effect", [0, 0.3])
def test_the_products_outside_the_axes_show_a_batch_effect_and_not_composition(effect):
    rng, batch = np.random.default_rng(0), np.repeat([0, 1], [500, 400])
    kind, shift = rng.random(900) < np.array([0.9, 0.1])[batch], effect * rng.normal(size=600)
    values = rng.normal(size=(900, 600)) + np.outer(kind, rng.normal(size=600)) + np.outer(batch, shift)
    products = find(values, batch).products
    gap = products[0, 0] + products[1, 1] - 2 * products[0, 1]
    assert gap == pytest.approx(shift @ shift * 550 / 600, rel=0.15, abs=10)  # Composition alone gives a gap of 380.


def marked_types(rng, kind, n_markers=20):
    """Logs of 80 genes that all cells show, and of markers that only their own type does."""
    marks = np.repeat(np.arange(kind.max() + 1), n_markers) == kind[:, None]
    return np.log1p(rng.poisson(np.c_[np.ones((len(kind), 80)), 3 * marks]))


@pytest.mark.parametrize("seed", range(3))
def test_the_zeros_of_an_outer_join_are_told_from_the_markers_of_missing_types(seed):
    rng, batch = np.random.default_rng(seed), np.repeat([0, 1], 300)
    values = marked_types(rng, np.r_[rng.integers(4, size=300), rng.integers(2, size=300)])
    assert len(find(values, batch).projection.columns) == 160  # The second batch lacks a quarter of them.
    padded = rng.random(120) < 0.4
    values[300:, :120][:, padded] = 0
    np.testing.assert_array_equal(np.isin(np.arange(120), find(values, batch).projection.columns), ~padded)


def test_a_small_padded_batch_does_not_cost_the_genes_that_it_misses_by_chance():
    rng, batch = np.random.default_rng(0), np.repeat([0, 1], [600, 60])
    values = np.log1p(rng.poisson(np.repeat([2, 0.01], 100), (660, 200)))
    values[600:, :20] = 0
    np.testing.assert_array_equal(find(values, batch).projection.columns, np.arange(20, 200))


@pytest.mark.parametrize(("n_padded", "n_kept"), [(50, 200), (500, 40)])
def test_all_cells_are_cut_down_to_a_panel_only_if_it_has_many_of_them(n_padded, n_kept):
    values = np.log1p(np.random.default_rng(0).poisson(2, (1000 + n_padded, 200)))
    values[1000:, :160] = 0
    found = find(values, np.repeat([0, 1], [1000, n_padded]))
    assert len(found.projection.columns) == n_kept
    assert list(found.padding.narrow) == [False, True]


def test_a_small_batch_of_an_odd_type_costs_no_gene():
    values = np.log1p(np.random.default_rng(0).poisson(2, (320, 200)))
    values[300:, :30] = 0
    assert len(find(values, np.repeat([0, 1], [300, 20])).projection.columns) == 200


def test_composition_is_no_batch_effect_even_where_few_cells_give_poor_axes():
    gaps, whole = [], []
    for seed in range(5):
        rng, batch = np.random.default_rng(seed), np.repeat([0, 1], 150)
        kind, marker = rng.random(300) < np.array([0.9, 0.1])[batch], 0.5 * rng.normal(size=1500)
        found = find(rng.normal(size=(300, 1500)) + np.outer(kind, marker), batch)
        axes = found.projection.loadings[:, : found.n_inside]
        gaps.append(found.products[0, 0] + found.products[1, 1] - 2 * found.products[0, 1])
        whole.append(0.8**2 * (marker @ marker - np.square(marker @ axes).sum()))
    assert np.mean(gaps) < np.mean(whole) / 2
