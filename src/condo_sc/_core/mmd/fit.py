"""Both kinds of map by MMD, for all sources. Each starts from the reverse KL solution where there is one."""

from dataclasses import replace
from functools import cache

import numpy as np

from ..._blocks import Matrix
from ..._blocks.threads import run, serial_blas, spans
from ..._report import listing, warn
from ..affine import fit_affine, mixable
from ..affine.solve import Solution
from ..design import Design
from ..location_scale import fit_location_scale, tiny_sources
from ..maps import Affine, Map, ScaleShift, Status
from ..minimise import warn_unconverged
from ..options import Options
from ..survey import Survey
from . import per_gene
from .joint import refine_matrix, regression_start
from .pairs import Link, choose_cells, plan_links
from .per_gene import Refinement

_VALUES_PER_READ = 2**26
_GENES_PER_TASK = 64
# The sampler is tuned on this many of the most variable features.
_TUNING_FEATURES = 200
_ADVICE = "Try divergence='reverse-kl', or more cells."


def fit_mmd(matrix: Matrix, survey: Survey, design: Design, options: Options, selected: np.ndarray) -> Map:
    """`options` are resolved, and `selected` marks the features to correct."""
    smooth = design.strata.position.size or design.strata.gram is not None
    model = "gp" if smooth else "linear" if design.additive else "mixture"
    gaussian = replace(design, model=model), replace(options, divergence="reverse-kl", model=model)
    seed = _seed(options)
    cells = choose_cells(design, seed)
    batch_of = design.cell_batch[cells]
    read = cache(lambda: matrix.rows(cells, _most_variable(survey, selected)))
    with serial_blas():
        links = plan_links(design, cells, lambda batch: read()[batch_of == batch], seed)
    if options.transform_type == "affine":
        # Too few cells for an exact covariance are no obstacle to MMD, so its start is always regularised.
        start = fit_affine(matrix, survey, gaussian[0], replace(gaussian[1], shrink=True), selected)
        mixed = mixable(survey, design, start.columns)
        if mixed.any():
            _refine_affine(start, mixed, matrix.rows(cells, start.columns[mixed]), batch_of, links, design, options)
        return start
    mapping = fit_location_scale(survey, *gaussian, selected)
    table = Refinement.nothing(*mapping.scale.shape)
    genes = np.flatnonzero((mapping.status == Status.CORRECTED).any(axis=0))
    for span in spans(len(genes), _VALUES_PER_READ // len(cells)):
        block = mapping.reindex(genes[span])
        table[:, :, genes[span]] = _refine_genes(block, matrix.rows(cells, genes[span]), batch_of, links, options)
    return _combine(mapping, table, design, options)


def fit_across(source: Matrix, target: Matrix, design: Design, options: Options) -> Affine:
    """The map between two sides with different features. The design has the source's cells first."""
    seed = _seed(options)
    cells = choose_cells(design, seed)
    n_source = source.shape[0]
    x, y = source.rows(cells[cells < n_source]), target.rows(cells[cells >= n_source] - n_source)
    with serial_blas():
        [[link]] = plan_links(design, cells, (y, x).__getitem__, seed)
        link = link._replace(across=link.across._replace(second=link.across.second - len(x)))
        start = regression_start(x, y, link, blind=len(design.strata) == 1)
        solution = refine_matrix(x, y, link, start, options.shrink)
    warn_unconverged([] if solution.converged else design.batches[1:], "Try more cells, or fewer features.")
    return Affine(solution.matrix[None], solution.shift[None], np.arange(x.shape[1]), bool(options.nonnegative))


def _seed(options: Options) -> int:
    return int(np.random.default_rng(options.rng).integers(2**31))


def _most_variable(survey: Survey, selected: np.ndarray) -> np.ndarray:
    """By their variance in the target."""
    own = survey.moments[: survey.starts[1]]
    total = (own.nonzero * own.mean).sum(axis=0)
    squares = (own.m2 + own.nonzero * own.mean**2).sum(axis=0) - total**2 / survey.sizes[: survey.starts[1]].sum()
    columns = np.flatnonzero(selected)
    return np.sort(columns[np.argsort(-squares[columns], kind="stable")[:_TUNING_FEATURES]])


def _refine_affine(
    mapping: Affine,
    mixed: np.ndarray,
    values: np.ndarray,
    batch_of: np.ndarray,
    links: list[list[Link]],
    design: Design,
    options: Options,
) -> None:
    """Improve `mapping` in place, and map `values` as it goes: earlier sources are a reference to later ones."""
    tiny, block, stuck = tiny_sources(design), np.ix_(mixed, mixed), []

    def solve(link: Link) -> Solution:
        start = Solution(mapping.matrix[link.batch - 1][block], mapping.shift[link.batch - 1, mixed])
        return start if tiny[link.batch - 1] else refine_matrix(values, values, link, start, options.shrink)

    for turn in links:
        with serial_blas():
            solutions = run(solve, turn, options.n_jobs, "Solving")
        for (batch, *_), (matrix, shift, converged) in zip(turn, solutions, strict=True):
            mapping.matrix[batch - 1][block], mapping.shift[batch - 1, mixed] = matrix, shift
            values[batch_of == batch] = values[batch_of == batch] @ matrix.T + shift
            stuck += [] if converged else [design.batches[batch]]
    warn_unconverged(stuck, _ADVICE)


def _refine_genes(
    start: ScaleShift, values: np.ndarray, batch_of: np.ndarray, links: list[list[Link]], options: Options
) -> np.ndarray:
    """The (sources, fields, genes) table of refinements, from (cells, genes) `values`."""

    def work(span: slice) -> np.ndarray:
        block = values[:, span].T.copy()
        if start.keep_zeros:  # The map acts on the other values alone, so only they are compared.
            block[block == 0] = np.nan
        table = Refinement.nothing(len(start.scale), len(block))
        for link in (link for turn in links for link in turn):
            source, own = link.batch - 1, np.flatnonzero(batch_of == link.batch)
            status, found = start.status[source, span], Refinement(*table[source])
            mapped = start.scale[source, span, None] * block[:, own] + start.shift[source, span, None]
            block[:, own] = mapped
            per_gene.refine(block, np.flatnonzero(status == Status.CORRECTED), link, found)
            mapped = found.stretch[:, None] * mapped + _offset(found, 1.0)[:, None]
            # A gene that was left alone teaches later batches nothing.
            block[:, own] = np.where(status[:, None] <= Status.SHIFT_ONLY, mapped, np.nan)
        return table

    return np.concatenate(run(work, spans(values.shape[1], _GENES_PER_TASK), options.n_jobs, "Solving"), axis=2)


def _offset(found: Refinement, kept: np.ndarray | float) -> np.ndarray:
    return kept * (found.move + (1 - found.stretch) * found.pivot)


def _combine(start: ScaleShift, table: np.ndarray, design: Design, options: Options) -> ScaleShift:
    found = Refinement(*table.transpose(1, 0, 2))
    refined = start.status == Status.CORRECTED
    kept = np.ones_like(start.scale)
    if options.shrink:
        # A gene leaves the pooled KL solution as far as it, or the typical gene, stands out from the noise.
        n_genes = refined.sum(axis=1, keepdims=True)
        signal = (found.surprise + found.surprise.sum(axis=1, keepdims=True) / np.maximum(n_genes, 1)) / 2
        kept = np.where(n_genes > 3, signal / (signal + 1), 1.0)
    if found.stuck.any():
        names = listing(np.array(design.batches[1:])[found.stuck.any(axis=1)])
        warn(f"The solver did not converge for {found.stuck.any(axis=0).sum():,} genes in batch {names}. {_ADVICE}")
    stretch, unknown = 1 + kept * (found.stretch - 1), np.where(start.status <= Status.SHIFT_ONLY, np.nan, 0.0)
    shift = stretch * start.shift + _offset(found, kept)
    return replace(start, scale=stretch * start.scale, shift=shift, scale_se=unknown, shift_se=unknown.copy())
