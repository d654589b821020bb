import numpy as np
import oracles
import pytest

from condo_sc.pp._library_sizes import library_sizes


@pytest.mark.parametrize("n_failed", range(11))
def test_the_factors_are_edgers_however_many_libraries_failed(n_failed):
    counts = oracles.counts().X.astype(float)
    samples, genes = np.indices(counts.shape) + 1
    counts[((samples + genes) % 7 != 0) & (samples <= n_failed)] = 0
    expected = oracles.table("tmm_factors")[f"failed_{n_failed}"]
    np.testing.assert_allclose(library_sizes(counts) / counts.sum(axis=1), expected, rtol=2e-3)
