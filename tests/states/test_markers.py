import numpy as np
import pytest

from condo_sc._states.markers import marker_odds

N_TYPES, N_GENES = 5, 400


def two_batches(seed, shift):
    """A state for each type in each batch. The second batch doubles or halves each marker, and shifts every gene."""
    rng = np.random.default_rng(seed)
    types = 6.0 * (rng.integers(0, 4 * N_TYPES, N_GENES) == np.arange(N_TYPES)[:, None])
    moved = types * 2 ** rng.uniform(-1, 1, types.shape) + shift * rng.normal(size=N_GENES)
    return np.r_[types, moved], np.kron(np.eye(2), np.full(N_TYPES, 50.0))


@pytest.mark.parametrize("shift", [0, 2])
@pytest.mark.parametrize("seed", range(3))
def test_markers_favour_a_type_s_own_counterpart_and_no_other(seed, shift):
    odds = marker_odds(*two_batches(seed, shift), np.eye(N_GENES))[:N_TYPES, N_TYPES:]
    np.testing.assert_array_equal(odds > 0, np.eye(N_TYPES, dtype=bool))


def test_states_that_are_all_alike_have_finite_odds():
    assert np.isfinite(marker_odds(np.ones((3, 4)), np.ones((2, 3)), np.eye(4))).all()
