"""Each constant of the estimator, with a study whose error passes a bound only as long as the constant is there."""

import numpy as np
import pytest
from depth_studies import counts, type_gaps
from studies import annotate, corrected, dense, fitted, rmse, study

from condo_sc._fit.location_scale import (
    calibration,
    compare,
    gap,
    parameters,
    pooling,
    presence,
    scale,
    shrinkage,
    sums,
)
from condo_sc._models.conditional import Conditional

pytestmark = pytest.mark.filterwarnings(
    "ignore::UserWarning", "ignore::RuntimeWarning:.*sums"
)  # The studies are odd on purpose.


def two_sides(target, source, kind=None):
    batch = np.repeat(["t", "s"], len(target))
    return annotate(np.vstack([target, source]), batch=batch, type="a" if kind is None else np.tile(kind, 2))


def map_of(adata, **options):
    correction = fitted(adata, **options)
    return correction.scale["s"].to_numpy(), correction.shift["s"].to_numpy()


def one_type_is_commonest():
    """The gap is 1 in a type of 4,000 cells and 0 in three of 100, which must not take the first one's."""
    rng, kind = np.random.default_rng(0), np.repeat(list("abcd"), [4000, 100, 100, 100])
    target, source = rng.normal(size=(2, len(kind), 2))
    return map_of(two_sides(target + (kind == "a")[:, None], source, kind), transform_type="shift")[1].mean()


def a_type_is_nearly_silent():
    """Its small variance must not let it decide the shift, which is 1 in the type that expresses the gene."""
    rng, kind = np.random.default_rng(0), np.repeat(["on", "off"], 1000)
    target, source = np.where(
        kind[:, None] == "on", rng.normal(4, 1, (2, 2000, 2)), 0.1 * (rng.random((2, 2000, 2)) < 0.3)
    )
    adata = two_sides(target + (kind == "on")[:, None], source, kind)
    return 1 - map_of(adata, transform_type="shift", keep_zeros=False, nonnegative=False)[1].mean()


def few_detections_in_many_types():
    """The weights must not seek out the strata in which a gene, detected in 3% of all cells, happened to be seen."""
    n, found = np.full((12, 100), 10.0), np.random.default_rng(0).binomial(10, 0.03, (2, 12, 100)).astype(float)
    sides = (Conditional(n, d / n, n / n, d - d * d / n, n - 1, n, d, d, d) for d in found)
    table = compare.compare(*sides, np.ones(12), compare.Settings(shrink=True, keep_zeros=True, signed=False))
    return compare.Comparison.view(table).source.rate.mean()


def few_genes_with_a_real_effect():
    values = np.random.default_rng(0).normal(size=(200, 500))
    source = values[100:] + 2 * (np.arange(500) < 3)
    return np.abs(corrected(two_sides(values[:100], source))[100:, :3].mean(axis=0)).max()


def an_effect_that_follows_the_level():
    rng, level = np.random.default_rng(0), np.linspace(0, 30, 2000)
    target, truth = level + rng.normal(size=(2, 6, 2000))
    return rmse(corrected(two_sides(target, truth + np.sin(level / 4)), transform_type="shift")[6:], truth)


def a_panel_of_few_genes():
    """Each knot has one or two of them, and must not take their noise for a trend."""
    draws = np.linspace(0, 30, 15) + np.random.default_rng(0).normal(size=(20, 2, 8, 15))
    return np.mean([rmse(corrected(two_sides(*sides), transform_type="shift")[8:], sides[1]) for sides in draws])


def nothing_to_correct():
    target, source = np.random.default_rng(0).normal(size=(2, 10, 1000))
    return rmse(corrected(two_sides(target, source))[10:], source)


def a_gene_at_a_floor():
    target, source = np.random.default_rng(0).normal(8, 1, (2, 12, 50))
    source[:, 0] = 2 + (source[:, 0] - 8) / 100
    return map_of(two_sides(target, source))[0][0]


def every_gene_far_from_scale_one():
    target, truth = np.random.default_rng(0).normal(3, 1, size=(2, 200, 50))
    return rmse(corrected(two_sides(target, 30 * truth - 80))[200:], truth)


def two_close_values():
    rng = np.random.default_rng(0)
    target, source = rng.uniform(1, 3, (2, 100, 1)) * (rng.random((2, 100, 1)) < 0.3)
    source[:] = 0
    source[:3, 0] = 2, 2.2, 2.4
    return map_of(two_sides(target, source))[0][0]


def noisy_source(noise):
    """Five types, whose means agree between the batches."""
    rng, kind = np.random.default_rng(0), np.arange(500) % 5
    means = rng.normal(size=(5, len(noise)))[kind]
    adata = two_sides(
        means + rng.normal(size=means.shape), means + noise * rng.normal(size=means.shape), kind.astype(str)
    )
    return np.sqrt(np.mean(np.log(map_of(adata)[0]) ** 2))


def a_noisier_protocol():
    return noisy_source(np.full(300, 2.0))


def genes_of_unlike_noise():
    """Some genes' spreads mislead, though most are right and the scales are not one."""
    rng, kind = np.random.default_rng(0), np.arange(1000) % 5
    means, true = 0.7 * rng.normal(size=(5, 300))[kind], np.exp(0.5 * rng.normal(size=300))
    noise = np.exp(0.3 * rng.normal(size=300)) * rng.normal(size=means.shape)
    adata = two_sides(means + rng.normal(size=means.shape), (means + noise) / true, kind.astype(str))
    return np.sqrt(np.mean(np.log(map_of(adata)[0] / true) ** 2))


def a_deeper_source():
    adata = counts(np.random.default_rng(0), 3, n_genes=300)
    return rmse(type_gaps(adata, corrected(adata)), 0) / rmse(type_gaps(adata, adata.X), 0)


def detected_less(rate):
    """The target detects every gene in 80% of its cells, at about 2."""
    rng = np.random.default_rng(0)
    target, source = rng.normal(2, 0.2, (2, 1000, 3)) * (
        rng.random((2, 1000, 3)) < np.array([0.8, rate])[:, None, None]
    )
    result = corrected(two_sides(target, source), keep_zeros=True, shrink=False)[1000:]
    return result[result > 0].mean(), abs(result.mean() - target.mean())


def rarely_detected():
    return detected_less(0.05)[0]


def detected_a_little_less():
    return detected_less(0.65)[1]


def detected_half_as_often():
    return detected_less(0.4)[1]


def nearly_silent_in_the_target():
    """Something of the source's values must survive, or the map would erase the gene."""
    target, source = np.zeros((1000, 1)), np.full((1000, 1), 2.5)
    target[0] = 2
    return source.mean() / corrected(two_sides(target, source), keep_zeros=True)[1000:].mean()


def near_the_ceiling():
    """The spread of the highest gene must give way, and not its mean."""
    rng = np.random.default_rng(0)
    target, source = rng.uniform(1, 3, (2, 300, 100)) * (rng.random((2, 300, 100)) < 0.3)
    target[:, 0], source[:, 0] = 9 - rng.exponential(1, 300).clip(max=5), rng.normal(6, 1, 300)
    return abs(corrected(two_sides(target, source))[300:, 0].mean() - target[:, 0].mean())


def a_shift_that_stays_clear_of_zero():
    target, truth = np.random.default_rng(0).normal(3, 0.7, (2, 20_000, 2)).clip(min=0.1)
    return abs(corrected(two_sides(target, truth + 1))[20_000:].mean() - target.mean())


def a_gene_lost_in_a_join():
    adata = counts(np.random.default_rng(0), 1, n_cells=400, n_genes=200)
    adata.X = dense(adata.X)
    gene = adata.X.mean(axis=0).argmax()
    adata.X[:200, gene] = 0
    return rmse(corrected(adata)[:, gene], adata.X[:, gene])


def a_source_that_needs_the_pool():
    adata, truth, *_ = study({"t": {"A": 300, "B": 3}, "u": {"A": 300, "B": 300}, "s": {"B": 300}})
    return rmse(corrected(adata)[-300:], truth[-300:])


CASES = [
    (sums, "NEIGHBOURHOOD", 1e9, one_type_is_commonest, 0.5),
    (sums, "DENSE_POWER", 0, a_type_is_nearly_silent, 0.8),
    (sums, "_FEW_DETECTIONS", 0, few_detections_in_many_types, 0.065),
    (shrinkage, "OUTLIER", 1e3, few_genes_with_a_real_effect, 0.2),
    (shrinkage, "_KNOTS", 2, an_effect_that_follows_the_level, 0.3),
    (shrinkage, "_BORROWED_GENES", 1e-9, a_panel_of_few_genes, 0.37),
    (shrinkage, "_ROUNDS", 1, nothing_to_correct, 0.102),
    (scale, "_ORDINARY", 1e3, a_gene_at_a_floor, 1.5),
    (scale, "_WELL_MEASURED", 0, every_gene_far_from_scale_one, 0.3),
    (scale, "_LONE_VARIANCE", 1e9, two_close_values, 2),
    (calibration, "_SHARE_VARIANCE", 1e-9, a_noisier_protocol, 0.1),
    (calibration, "_WIDEST", 1e-9, genes_of_unlike_noise, 0.15),
    (calibration, "_ROUNDS", 0, a_noisier_protocol, 0.1),
    (gap, "_USUAL_EXCESS", 1e9, a_deeper_source, 0.7),
    (parameters, "_COMPENSATED_CELLS", 1e9, rarely_detected, 8),
    (parameters, "_COMPENSATED_CELLS", 0, detected_half_as_often, 0.4),
    (parameters, "_FREE_RISE", 1, detected_a_little_less, 0.02),
    (parameters, "_SMALLEST_FACTOR", 1e-12, nearly_silent_in_the_target, 200),
    (parameters, "_LEEWAY", 1, near_the_ceiling, 0.2),
    (parameters, "_LOWEST", 1e9, a_shift_that_stays_clear_of_zero, 0.002),
    (presence, "_CHANCE", -1, a_gene_lost_in_a_join, 1e-9),
    (pooling, "_WORTH_POOLING", 0, a_source_that_needs_the_pool, 0.3),
]


@pytest.mark.parametrize(("module", "name", "without", "error", "bound"), CASES, ids=[case[1] for case in CASES])
def test_the_constant_is_needed(monkeypatch, module, name, without, error, bound):
    assert error() < bound
    monkeypatch.setattr(module, name, without)
    if module is sums:  # The compiled kernel holds the old value.
        monkeypatch.setattr(sums, "weigh", sums.weigh.py_func)
    assert error() > bound
