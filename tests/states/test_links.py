import numpy as np
import pytest

from condo_sc._states.clusters import cluster_cells
from condo_sc._states.links import _held_out, lay_over


def test_held_out_predictions_are_those_of_a_fit_without_the_hidden_rows():
    rng = np.random.default_rng(0)
    root, values = rng.normal(size=(9, 9)), rng.normal(size=(9, 3))
    covariance, hidden = root @ root.T + np.eye(9), (rng.random((9, 9)) < 0.3) | np.eye(9, dtype=bool)
    truth = [
        covariance[row, rest] @ np.linalg.solve(covariance[rest][:, rest], values[rest])
        for row, rest in enumerate(~hidden)
    ]
    np.testing.assert_allclose(_held_out(covariance, values, hidden), truth)


@pytest.mark.parametrize("seed", range(3))
def test_a_known_shift_and_scale_are_undone_whatever_the_composition(seed):
    rng = np.random.default_rng(seed)
    types, shift = 3 * rng.normal(size=(5, 15)), 2 * rng.normal(size=15)
    own, other = np.repeat([0, 1, 2, 3], [200, 25, 25, 60]), np.repeat([0, 1, 2, 4], [25, 200, 100, 60])
    batch, pool = (
        cluster_cells(means + rng.normal(size=means.shape), np.full(len(means), -1))
        for means in (0.7 * types[own] + shift, types[other])
    )
    move, linked = lay_over(batch, pool)
    moved = move(batch.points, batch.cluster)
    for kind in range(3):
        assert np.linalg.norm(moved[own == kind].mean(axis=0) - types[kind]) < 2.5  # Types are about 16 apart.
    assert not linked[own == 3].any()
