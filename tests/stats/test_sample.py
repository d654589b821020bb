import numpy as np
import pytest

from condo_sc._stats.genes import top_genes
from condo_sc._stats.sample import members, spread_over_batches, subsample, thin_groups

GROUPS = np.random.default_rng(0).permutation(np.repeat([-1, 0, 1, 3, 4], [50, 500, 10, 30, 900]))


def test_members_are_those_of_the_groups_that_have_any():
    found = members(GROUPS)
    assert list(found) == [0, 1, 3, 4]
    for group, cells in found.items():
        np.testing.assert_array_equal(cells, np.flatnonzero(group == GROUPS))


@pytest.mark.parametrize(
    "choose",
    [
        lambda groups, n: np.concatenate(thin_groups(members(groups).values(), n)),
        lambda groups, n: subsample(groups, n, np.random.default_rng(0)),
        spread_over_batches,
    ],
)
def test_small_groups_are_taken_whole_and_the_others_share_the_rest(choose):
    cells = choose(GROUPS, 240)
    assert len(set(cells)) == len(cells)
    assert list(np.bincount(GROUPS[cells])) == [100, 10, 0, 30, 100]
    assert sorted(choose(GROUPS, 5000)) == list(np.flatnonzero(GROUPS >= 0))


def test_no_cell_is_taken_where_there_is_no_batch():
    assert not len(spread_over_batches(np.full(5, -1), 3))


@pytest.mark.parametrize("n_genes", [0, 1, 7, 45, 50, 80])
def test_top_genes_prefer_the_first_of_equals_and_take_nan_last(n_genes):
    score = np.random.default_rng(0).choice([0, 1, 2, 3, np.nan], 50)
    ranked = sorted(range(50), key=lambda gene: (np.inf if np.isnan(score[gene]) else -score[gene], gene))
    assert top_genes(score, n_genes).tolist() == sorted(ranked[:n_genes])
