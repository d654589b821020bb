"""Genes on which a plain estimate goes wrong, held against the truth or against that estimate."""

import numpy as np
import pytest
from depth_studies import counts, type_gaps
from studies import annotate, corrected, dense, fitted, rmse, study

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # The studies are odd on purpose.


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def two_sides(target, source, kind=None):
    batch = np.repeat(["t", "s"], len(target))
    return annotate(np.vstack([target, source]), batch=batch, type="a" if kind is None else np.tile(kind, 2))


def moved(target, source, kind=None, **options):
    return corrected(two_sides(target, source, kind), **options)[len(target) :]


def test_the_commonest_type_does_not_outvote_three_others(rng):
    kind = np.repeat(list("abcd"), [4000, 100, 100, 100])
    target, source = rng.normal(size=(2, len(kind), 2))
    shift = (moved(target + (kind == "a")[:, None], source, kind, transform_type="shift") - source).mean()
    assert abs(shift - 0) < abs(shift - 1)


def test_a_nearly_silent_type_does_not_decide_the_shift_by_its_small_variance(rng):
    kind = np.repeat(["on", "off"], 1000)
    on = kind[:, None] == "on"
    target, source = np.where(on, rng.normal(4, 1, (2, 2000, 2)), 0.1 * (rng.random((2, 2000, 2)) < 0.3))
    result = moved(target + on, source, kind, transform_type="shift", keep_zeros=False, nonnegative=False)
    by_precision = source[1000:].var() / (source[1000:].var() + source[:1000].var())
    assert (result - source).mean() > 10 * by_precision


def test_an_effect_that_follows_the_level_is_found_better_than_gene_by_gene_or_for_all_at_once(rng):
    level = np.linspace(0, 30, 2000)
    target, truth = level + rng.normal(size=(2, 6, 2000))
    source = truth + np.sin(level / 4)
    gaps = target.mean(axis=0) - source.mean(axis=0)
    plain = min(rmse(source + gaps, truth), rmse(source + gaps.mean(), truth))
    assert rmse(moved(target, source, transform_type="shift"), truth) < plain / 2


def test_ten_samples_without_an_effect_are_hardly_moved(rng):
    target, source = rng.normal(size=(2, 10, 1000))
    assert rmse(moved(target, source), source) < rmse(moved(target, source, shrink=False), source) / 2


def test_a_few_close_values_are_not_stretched_to_the_targets_spread(rng):
    target, source = rng.uniform(1, 3, (100, 1)) * (rng.random((100, 1)) < 0.3), np.zeros((100, 1))
    source[:3, 0] = 2, 2.2, 2.4
    assert moved(target, source)[:3].std() < 0.75 * target[target > 0].std()


@pytest.mark.parametrize(("scale_spread", "noise", "noise_spread"), [(0, 2, 0), (0.5, 1, 0.3)])
def test_noise_is_not_taken_for_a_scale(rng, scale_spread, noise, noise_spread):
    kind = np.arange(1000) % 5
    means, true = rng.normal(size=(5, 300))[kind], np.exp(scale_spread * rng.normal(size=300))
    noise = noise * np.exp(noise_spread * rng.normal(size=300))
    target, source = means + rng.normal(size=means.shape), (means + noise * rng.normal(size=means.shape)) / true
    scale = fitted(two_sides(target, source, kind.astype(str))).scale["s"].to_numpy()
    by_spreads = true / noise
    assert rmse(np.log(scale), np.log(true)) < rmse(np.log(by_spreads), np.log(true)) / 2


def test_a_deeper_source_comes_closer(rng):
    adata = counts(rng, 3, n_genes=300)
    assert rmse(type_gaps(adata, corrected(adata)), 0) < rmse(type_gaps(adata, adata.X), 0)


@pytest.mark.parametrize("rate", [0.05, 0.4, 0.65])
def test_a_gene_that_is_detected_less_rises_towards_the_target_but_not_without_bound(rng, rate):
    detected = rng.random((2, 1000, 3)) < np.array([0.8, rate])[:, None, None]
    target, source = rng.normal(2, 0.2, (2, 1000, 3)) * detected
    result = moved(target, source, keep_zeros=True, shrink=False)
    assert abs(result.mean() - target.mean()) < 0.99 * abs(source.mean() - target.mean())
    assert result.max() < 4 * target.max()  # Matching the means at the lowest rate would take 16 times.


def test_a_gene_that_the_target_detects_once_is_not_erased():
    target, source = np.zeros((1000, 1)), np.full((1000, 1), 2.5)
    target[0] = 2
    assert 2 * target.mean() < moved(target, source, keep_zeros=True).mean() < source.mean()


def test_near_the_ceiling_the_spread_gives_way_and_not_the_mean(rng):
    target, source = rng.uniform(1, 3, (2, 300, 100)) * (rng.random((2, 300, 100)) < 0.3)
    target[:, 0], source[:, 0] = 9 - rng.exponential(1, 300).clip(max=5), rng.normal(6, 1, 300)
    assert moved(target, source)[:, 0].mean() == pytest.approx(target[:, 0].mean(), rel=0.03)


def test_a_shift_that_stays_clear_of_zero_is_undone(rng):
    target, truth = rng.normal(3, 0.7, (2, 20_000, 2)).clip(min=0.1)
    standard_error = target.std() / np.sqrt(target.size)
    assert moved(target, truth + 1).mean() == pytest.approx(target.mean(), abs=standard_error)


def test_a_gene_that_one_batch_lost_in_a_join_is_left_alone_if_zeros_are_kept(rng):
    adata = counts(rng, 1, n_cells=400, n_genes=200)
    adata.X = dense(adata.X)
    gene = adata.X.mean(axis=0).argmax()
    adata.X[:200, gene] = 0
    np.testing.assert_allclose(corrected(adata, keep_zeros=True)[:, gene], adata.X[:, gene])


def test_a_third_batch_helps_a_source_whose_type_the_target_hardly_has():
    adata, truth, *_ = study({"t": {"A": 300, "B": 3}, "u": {"A": 300, "B": 300}, "s": {"B": 300}})
    together, alone = (corrected(data)[-300:] for data in (adata, adata[adata.obs["batch"] != "u"].copy()))
    assert rmse(together, truth[-300:]) < rmse(alone, truth[-300:])
