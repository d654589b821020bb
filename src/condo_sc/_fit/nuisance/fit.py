"""Estimating the nuisances' effects on each gene, beside those of batch and biology.

Factors are fixed effects. A numeric column has a Gaussian process in each batch, whose length scale and amplitude a
gene shares between the batches, so that a few quality controls in each are enough.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from ..._design.design import Design
from ..._design.overlap import require_links
from ..._design.within import as_text
from ..._maps.nuisance import Nuisance
from ..._matrix import Matrix
from ..._matrix.moments import Moments
from ..._matrix.operation import Assignment
from ..._matrix.threads import run, serial_blas, spans
from ..._stats.kernels import LENGTH_SCALES, radial_features
from ..._stats.smoother import Smoother
from ..._summary.summary import summarise_groups
from ..._utils.messages import inform, listing, option
from ..options import Options
from ..request import Request
from .terms import Terms, lay_out_terms

_GENES_PER_TASK = 512
_MOST_ROUNDS, _TOLERANCE = 40, 1e-2


def fit_nuisance(matrix: Matrix, request: Request, options: Options) -> tuple[Nuisance, Design, Assignment]:
    """The effects of the technical columns, the design in which they were learned, and the cells as they know them."""
    if options.method.takes_counts:
        raise ValueError(
            f"{option('remove')} subtracts effects from logged values, and does not go with "
            f"{option('transform_type', 'counts')}. Join the factors into one batch column, or correct log counts."
        )
    columns, key = request.columns(matrix.shape[1]), request.batches.key
    design = request.lay_out(options, len(columns))
    require_links(design)
    cells = Assignment(np.full(len(design.cell_batch), -1), {**request.technical, key: as_text(request.batches)})
    terms = lay_out_terms(design, key, cells)
    advice = f"Name fewer columns in {option('remove')}, or fewer {option('genes')}."
    moments = summarise_groups(matrix, terms.groups, len(terms.sizes), columns, advice).moments
    keep_zeros, nonnegative = (
        not moments.negative if asked is None else bool(asked) for asked in (options.keep_zeros, options.nonnegative)
    )
    table = _estimate(terms, moments, keep_zeros, options.n_jobs)
    nuisance = replace(
        terms.blank, table=table, fitted=np.ones(len(columns), bool), keep_zeros=keep_zeros, nonnegative=nonnegative
    ).reindex(pd.Index(columns).get_indexer(pd.RangeIndex(matrix.shape[1])))
    inform(
        f"Removing {listing(dict.fromkeys(nuisance.factors))} as categories, and {listing(nuisance.numbers)} as curves."
    )
    return nuisance, design, cells


def _estimate(terms: Terms, moments: Moments, keep_zeros: bool, n_jobs: int | None) -> np.ndarray:
    """The map's table. Where zeros stay, it is learned from the other values."""
    blank, n_groups = terms.blank, len(terms.sizes)
    n_batches, n_rows = len(blank.batches), len(blank.table)
    # Below the groups come rows that stand for one effect each, at which the smoother's predictions are the table.
    basis = np.vstack([terms.basis, np.eye(n_rows)])
    curves = n_batches + len(blank.levels)
    effects = np.c_[np.vstack([terms.biology, np.zeros((n_rows, terms.biology.shape[1]))]), basis[:, n_batches:curves]]
    smoother = Smoother(effects, [basis[:, curves:] @ f for f in _curves(blank)], np.arange(n_groups), terms.sizes)
    table = np.empty((n_rows, moments.mean.shape[1]))

    def work(genes: slice) -> None:
        own = moments[:, genes]
        seen, means, squares = (own.nonzero, own.mean, own.m2) if keep_zeros else own.with_zeros(terms.sizes)
        predicted = _fit_incomplete(smoother, terms, means, seen, squares.sum(axis=0))[n_groups:]
        table[:, genes] = _centre(terms, predicted - predicted[0], seen)

    with serial_blas():
        run(work, spans(table.shape[1], _GENES_PER_TASK), n_jobs, "Fitting")
    return table


def _curves(blank: Nuisance) -> Iterator[np.ndarray]:
    """The kernels that a gene chooses from, as features at the knots: for all numeric columns, then for each alone."""
    n_curves = len(blank.knots)
    spread = blank.knots.std(axis=2, keepdims=True)
    position = blank.knots / np.where(spread > 0, spread, np.inf)
    for used in (np.ones(n_curves), *np.eye(n_curves))[: n_curves + (n_curves > 1)]:
        for scale in LENGTH_SCALES:
            parts = (
                use * radial_features(own[:, None] / scale)
                for use, by in zip(used, position, strict=True)
                for own in by
            )
            features = block_diag(*parts)
            yield features[:, features.any(axis=0)]


def _fit_incomplete(
    smoother: Smoother, terms: Terms, means: np.ndarray, seen: np.ndarray, within: np.ndarray
) -> np.ndarray:
    """Predictions at all the smoother's rows, from groups of which only `seen` cells have a value.

    What is missing is filled with the last prediction, and Nesterov's momentum hastens that iteration.
    """
    n_groups, n_values = len(means), seen.sum(axis=0)
    share = seen / terms.sizes[:, None]
    fullest = np.maximum(share.max(axis=0), 1e-300)
    share, within = share / fullest, within / fullest
    guess = np.zeros_like(means)
    for column in terms.biology.T:  # A start at which the batches and the biology already fit.
        guess += np.outer(column, column @ (seen * (means - guess)) / np.maximum(column**2 @ seen, 1e-300))
    noise = np.sqrt((within * fullest + (seen * (means - guess) ** 2).sum(axis=0)) / np.maximum(n_values, 1))
    result = smoother(guess + share * (means - guess), within, n_values).mean
    genes, last = np.flatnonzero((share < 1).any(axis=0)), guess
    for turn in range(1, _MOST_ROUNDS):
        now = result[:n_groups, genes]
        step = now - last[:, genes]
        moving = np.sqrt((seen[:, genes] * step**2).sum(axis=0)) > _TOLERANCE * noise[genes]
        if not moving.any():
            break
        last[:, genes], ahead, genes = now, (now + (turn - 1) / (turn + 2) * step)[:, moving], genes[moving]
        filled = ahead + share[:, genes] * (means[:, genes] - ahead)
        result[:, genes] = smoother(filled, within[genes], n_values[genes]).mean
    return result


def _centre(terms: Terms, table: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """Make each curve, and the factors together, average zero in each batch, which so keeps its mean."""
    blank = terms.blank
    n_batches, n_genes = len(blank.batches), table.shape[1]
    weight, first = terms.basis.T @ seen, n_batches + len(blank.levels)
    curves, mass = (part[first:].reshape(*blank.knots.shape, n_genes) for part in (table, weight))
    curves -= (curves * mass).sum(axis=2, keepdims=True) / np.maximum(mass.sum(axis=2, keepdims=True), 1e-300)
    curves *= mass.any(axis=2, keepdims=True)
    table[first:] = curves.reshape(-1, n_genes)
    levels = slice(n_batches, first)
    for name in set(blank.factors):
        own = n_batches + np.flatnonzero(blank.factors == name)
        table[own] -= (table[own] * weight[own]).sum(axis=0) / np.maximum(weight[own].sum(axis=0), 1e-300)
    table[levels] *= weight[levels] > 0  # A level in which the gene was never seen has no known effect.
    total = terms.basis[:, :n_batches].T @ (seen * (terms.basis[:, levels] @ table[levels]))
    table[:n_batches] = -total / np.maximum(weight[:n_batches], 1e-300)
    return table
