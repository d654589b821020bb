"""Values that were made in a known way are recognised as that, whatever their number."""

import anndata as ad
import numpy as np
import pytest
from reads import cells, per, samples, scaled
from studies import dense

from condo_sc._values.recognise import recognise
from condo_sc._values.values import Kind

STUDIES = {
    "samples": lambda n, seed: samples(n, seed=seed, depth=3).X,
    "cells": lambda n, seed: dense(cells(n, seed=seed).X),
}
SIZES = [8, 40, 200]


@pytest.fixture(params=[(name, n) for name in STUDIES for n in SIZES], ids=str)
def counts(request):
    name, n = request.param
    return STUDIES[name](n, n).astype(float)


def thinned(counts):
    return counts * np.random.default_rng(0).uniform(0.85, 1, counts.shape)


def test_counts_whole_and_estimated(counts):
    assert (recognise(counts).kind, recognise(counts).whole) == (Kind.COUNTS, True)
    assert (recognise(thinned(counts)).kind, recognise(thinned(counts)).whole) == (Kind.COUNTS, False)
    assert (recognise(per(counts)).kind, recognise(per(counts)).size) == (Kind.UNLOGGED, 1e4)
    assert recognise(per(counts, 1)).kind is Kind.PROPORTIONS


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("base", "total", "pseudocount"), [(np.e, 1e4, 1), (2, 1e6, 1), (10, 3e3, 1), (2, 1e4, 0.5)])
def test_logarithms_show_their_base_size_and_floor(counts, base, total, pseudocount, dtype):
    logs = (np.log(per(counts, total) + pseudocount) / np.log(base)).astype(dtype).astype(float)
    found = recognise(logs)
    assert (found.kind, found.base, found.size) == (Kind.LOGS, base, total)
    assert found.floor == np.log2(pseudocount)
    # Some of the genes still show the base, and no longer the size.
    assert (recognise(logs[:, ::2]).base, recognise(logs[:, ::2]).size) == (base, None)


def test_the_total_shows_the_base_of_estimated_counts(counts):
    assert recognise(np.log2(per(thinned(counts)) + 1)).base == 2
    assert recognise(np.log2(thinned(counts) + 1)).base is None


@pytest.mark.parametrize("decimals", [1, 2, 3, 8])
@pytest.mark.parametrize("n_genes", [50, 20_000])
def test_rounding_shows_no_base(decimals, n_genes):
    values = np.maximum(np.random.default_rng(0).normal(8, 2, (12, n_genes)), 4).round(decimals)
    assert (recognise(values).kind, recognise(values).base) == (Kind.LOGS, None)


def test_scaled_genes(counts):
    assert recognise(scaled(np.log1p(per(counts)))).kind is Kind.SCALED


def test_some_scaled_cells_and_cells_that_were_not_centred():
    logs = np.log1p(per(cells(2000).X))
    assert recognise(scaled(logs)[:60]).kind is Kind.SCALED
    assert recognise((logs / (logs.std(axis=0) + 1e-12))[::10]).kind is Kind.SCALED


def test_log_ratios_are_not_taken_for_scaled():
    rng = np.random.default_rng(0)
    assert recognise(rng.normal(size=(200, 500)) * rng.lognormal(0, 0.5, 500)).kind is Kind.OTHER


@pytest.mark.parametrize("n", [16, 100, 250])
def test_the_number_of_rows_does_not_tell_cells_from_samples(n):
    shallow = samples(n, depth=2.5).X * (np.arange(500) % 5 > 0)
    for change in (np.asarray, np.log1p):
        assert not recognise(change(shallow)).cells
        assert recognise(change(dense(cells(n).X))).cells


@pytest.mark.parametrize("change", [np.round, np.asarray, np.log1p])
def test_zeros_for_missing_intensities(change):
    rng = np.random.default_rng(0)
    areas = 2 ** (rng.normal(16, 2, 300) + rng.normal(0, 0.3, (12, 300)))
    assert recognise(change(areas * (rng.random(areas.shape) > 0.1))).holes
    assert not recognise(change(areas)).holes
    assert not recognise(change(samples(depth=3).X)).holes


@pytest.mark.parametrize("seed", range(30))
def test_any_rows_get_an_answer_that_does_not_conflict_with_itself(seed):
    rng = np.random.default_rng(seed)
    shape = rng.choice([0, 1, 2, 9]), rng.choice([1, 4, 30])
    rows = rng.choice([0, 1, 2.5, -3, 1e30, 1e-30, np.nan, np.inf], shape, p=rng.dirichlet(np.full(8, 0.3)))
    assert recognise(rows).conflict(recognise(rows[::-1])) is None


@pytest.mark.parametrize("name", ["olfactory_hbc", "pancreas_donors", "onek1k", "asap_pbmc_protein", "bulk_bottomly"])
def test_real_counts_and_their_logarithms(data_folder, name):
    adata = ad.read_h5ad(data_folder / f"{name}.h5ad")
    counts = dense(adata.X[:: -(-adata.n_obs // 128)]).astype(float)
    assert (recognise(thinned(counts)).kind, recognise(counts).cells) == (Kind.COUNTS, "bulk" not in name)
    assert recognise(np.log1p(per(counts))).base == np.e
    assert recognise(np.log1p(per(thinned(counts)))[:, 1:]).kind in (Kind.LOGS, Kind.OTHER)
