"""Learning from chosen samples: quality controls, or controls of the study."""

import numpy as np
import pytest
from studies import annotate, corrected, fitted


def runs(n_controls, biology, noise, scale=1.0):
    """Two runs, each with controls that vary by `biology` and 40 samples in two groups."""
    rng, group = np.random.default_rng(0), np.tile(np.repeat([0, -1, 1], [n_controls, 20, 20]), 2)
    source = (np.arange(len(group)) >= len(group) / 2)[:, None]
    values = rng.normal(12, 2, 200) + np.outer(group, rng.normal(0, 0.2, 200))
    values += rng.normal(size=values.shape) * np.where(group == 0, biology, 0.6)[:, None]
    values += rng.normal(size=values.shape) * np.where(source, *noise)
    values = np.where(source, 12 + (values - 12) / scale + rng.normal(size=200), values)
    return annotate(values, batch=np.where(source[:, 0], "s", "t"), group=group, control=group == 0)


@pytest.mark.parametrize("n_controls", [5, 30])
@pytest.mark.parametrize("noise", [(0.1, 0.2), (0.3, 0.15)])
def test_quality_controls_remove_the_batch_and_change_no_fold_change(n_controls, noise):
    adata = runs(n_controls, 0, noise)
    result, source = corrected(adata, [], fit_on="control"), (adata.obs["batch"] == "s").to_numpy()
    contrast = adata.obs["group"].to_numpy() * source
    np.testing.assert_allclose(contrast @ result, contrast @ adata.X, atol=1e-8)
    assert np.std(result[source].mean(axis=0) - result[~source].mean(axis=0)) < 0.25


@pytest.mark.parametrize("n_controls", [6, 30])
def test_controls_that_vary_as_the_samples_do_give_a_scale(n_controls):
    correction = fitted(runs(n_controls, 0.6, (0.1, 0.1), scale=1.5), [], fit_on="control")
    assert correction.scale["s"].median() == pytest.approx(1.5, rel=0.1)


def test_so_do_quality_controls_whose_scale_shows_in_the_samples():
    correction = fitted(runs(30, 0.2, (0.05, 0.05), scale=1.5), [], fit_on="control")
    assert correction.scale["s"].median() == pytest.approx(1.5, rel=0.1)
