import numpy as np

from condo_sc._matrix.memory import InMemory


def test_means_and_variances_count_zeros_and_skip_nan():
    rng = np.random.default_rng(0)
    values = rng.choice([0, 1, np.nan], (300, 6), p=[0.5, 0.4, 0.1]) * rng.normal(3, 1, (300, 6))
    groups = rng.integers(4, size=300)
    moments = InMemory(values).moments(groups, 4)
    spread = moments.with_zeros(np.bincount(groups))
    halves = moments.merged(np.array([0, 0, 1, 1]), 2).with_zeros(np.bincount(groups // 2))
    for found, labels in ((spread, groups), (halves, groups // 2)):
        parts = [values[labels == label] for label in np.unique(labels)]
        np.testing.assert_allclose(found.mean, [np.nanmean(part, axis=0) for part in parts])
        np.testing.assert_allclose(found.variance, [np.nanvar(part, axis=0) for part in parts])
    np.testing.assert_allclose(spread.merged().variance, np.nanvar(values, axis=0))
