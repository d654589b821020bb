"""Both kinds of map by MMD, for all sources. Each starts from the reverse KL solution where there is one."""

from dataclasses import replace
from functools import cache

import numpy as np

from ..._design.design import Design
from ..._maps.affine import Affine
from ..._maps.base import Status
from ..._maps.scale_shift import ScaleShift
from ..._matrix import Matrix
from ..._matrix.threads import run, serial_blas, spans
from ..._models.base import choose_model
from ..._stats.genes import top_genes
from ..._utils.messages import listing, option, warn
from ..affine.fit import fit_affine, mixable
from ..affine.solve import Solution
from ..linking import link
from ..location_scale.fit import fit_location_scale, tiny_sources
from ..minimise import warn_unconverged
from ..options import Options
from ..study import Study
from . import per_gene
from .joint import refine_matrix, regression_start
from .pairs import Link, choose_cells, plan_links
from .per_gene import Refinement

_VALUES_PER_READ = 2**26
_GENES_PER_TASK = 64
# The sampler is tuned on this many of the most variable features.
_TUNING_FEATURES = 200


def fit_per_gene(study: Study) -> ScaleShift:
    cells, links = _plan(study)
    mapping = fit_location_scale(_gaussian(study, study.options.shrink))
    table = Refinement.nothing(*mapping.scale.shape)
    in_target = study.summaries[0].moments.nonzero.any(axis=0)  # The others have no cells there to be drawn towards.
    genes = np.flatnonzero((mapping.status == Status.CORRECTED).any(axis=0) & in_target)
    for span in spans(len(genes), _VALUES_PER_READ // len(cells)):
        block, values = mapping.reindex(genes[span]), study.rows(cells, genes[span])
        table[:, :, genes[span]] = _refine_genes(block, values, study.design.cell_batch[cells], links, study)
    return _combine(mapping, table, study.design, study.options)


def fit_joint(study: Study) -> Affine:
    cells, links = _plan(study)
    # Too few cells for an exact covariance are no obstacle to MMD, so its start is always regularised.
    start, mixed = fit_affine(_gaussian(study, shrink=True)), mixable(study)
    if mixed.any():
        values = study.rows(cells, np.flatnonzero(mixed))
        _refine_affine(start, mixed, values, study.design.cell_batch[cells], links, study)
    return start


def fit_across(source: Matrix, target: Matrix, design: Design, options: Options) -> Affine:
    """The map between two sides with different features. The design has the source's cells first."""
    seed = _seed(options)
    cells = choose_cells(design, seed)
    n_source = source.shape[0]
    x, y = source.rows(cells[cells < n_source]), target.rows(cells[cells >= n_source] - n_source)
    with serial_blas():
        pairs = plan_links(design, options.family, cells, (y, x).__getitem__, seed)[1]
        pairs = pairs._replace(across=pairs.across._replace(second=pairs.across.second - len(x)))
        start = regression_start(x, y, pairs, blind=len(design.strata) == 1)
        solution = refine_matrix(x, y, pairs, start, options.shrink)
    warn_unconverged([] if solution.converged else design.batches[1:], "Try more cells, or fewer features.")
    return Affine(solution.matrix[None], solution.shift[None], np.arange(x.shape[1]), bool(options.nonnegative))


def _seed(options: Options) -> int:
    return int(np.random.default_rng(options.rng).integers(2**31))


def _advice() -> str:
    return f"Try {option('divergence', 'reverse-kl')}, or more cells."


def _gaussian(study: Study, shrink: bool) -> Study:
    """The same study, to be solved by reverse KL."""
    model = choose_model(study.design, draws_cells=False)
    return replace(study, options=replace(study.options, divergence="reverse-kl", model=model, shrink=shrink))


def _plan(study: Study) -> tuple[np.ndarray, dict[int, Link]]:
    """The cells to read, and each source's pairs among them."""
    design, seed = study.design, _seed(study.options)
    cells = choose_cells(design, seed)
    batch_of = design.cell_batch[cells]
    read = cache(lambda: study.rows(cells, _most_variable(study)))
    with serial_blas():
        return cells, plan_links(design, study.options.family, cells, lambda batch: read()[batch_of == batch], seed)


def _most_variable(study: Study) -> np.ndarray:
    """By their variance in the target."""
    target = study.summaries[0]
    whole = target.moments.merged(np.zeros(len(target.sizes), int), 1)
    whole.absorb(target.outside, np.zeros(1, int))
    return top_genes(whole.with_zeros(np.array([target.sizes.sum() + target.n_outside])).squares[0], _TUNING_FEATURES)


def _refine_affine(
    mapping: Affine, mixed: np.ndarray, values: np.ndarray, batch_of: np.ndarray, links: dict[int, Link], study: Study
) -> None:
    """Improve `mapping` in place, and map `values` as it goes: earlier sources are a reference to later ones."""
    design, block, tiny = study.design, np.ix_(mixed, mixed), tiny_sources(study.design)

    def solve(batch: int, _: np.ndarray) -> Solution:
        start = Solution(mapping.matrix[batch - 1][block], mapping.shift[batch - 1, mixed])
        return start if tiny[batch - 1] else refine_matrix(values, values, links[batch], start, study.options.shrink)

    def join(batch: int, solution: Solution) -> None:
        mapping.matrix[batch - 1][block], mapping.shift[batch - 1, mixed] = solution.matrix, solution.shift
        values[batch_of == batch] = values[batch_of == batch] @ solution.matrix.T + solution.shift

    with serial_blas():
        solutions = link(design, solve, join, n_jobs=study.options.n_jobs)
    warn_unconverged((design.batches[batch] for batch, found in solutions.items() if not found.converged), _advice())


def _refine_genes(
    start: ScaleShift, values: np.ndarray, batch_of: np.ndarray, links: dict[int, Link], study: Study
) -> np.ndarray:
    """The (sources, fields, genes) table of refinements, from (cells, genes) `values`."""

    def work(span: slice) -> np.ndarray:
        block = values[:, span].T.copy()
        if start.keep_zeros:  # The map acts on the other values alone, so only they are compared.
            block[block == 0] = np.nan
        table = Refinement.nothing(len(start.scale), len(block))

        def solve(batch: int, _: np.ndarray) -> Refinement:
            own, found = batch_of == batch, Refinement(*table[batch - 1])
            block[:, own] = start.scale[batch - 1, span, None] * block[:, own] + start.shift[batch - 1, span, None]
            genes = np.flatnonzero(start.status[batch - 1, span] == Status.CORRECTED)
            per_gene.refine(block, genes, links[batch], found)
            return found

        def join(batch: int, found: Refinement) -> None:
            mapped = found.stretch[:, None] * block[:, batch_of == batch] + _offset(found, 1.0)[:, None]
            # A gene that was left alone teaches later batches nothing.
            corrected = start.status[batch - 1, span, None] <= Status.SHIFT_ONLY
            block[:, batch_of == batch] = np.where(corrected, mapped, np.nan)

        link(study.design, solve, join)
        return table

    tasks = spans(values.shape[1], _GENES_PER_TASK)
    return np.concatenate(run(work, tasks, study.options.n_jobs, "Solving"), axis=2)


def _offset(found: Refinement, kept: np.ndarray | float) -> np.ndarray:
    return kept * (found.move + (1 - found.stretch) * found.pivot)


def _combine(start: ScaleShift, table: np.ndarray, design: Design, options: Options) -> ScaleShift:
    found = Refinement(*table.transpose(1, 0, 2))
    refined = start.status == Status.CORRECTED
    kept = np.ones_like(start.scale)
    if options.shrink:
        # A gene leaves the pooled KL solution as far as it, or the typical gene, stands out from the noise.
        n_genes = refined.sum(axis=1, keepdims=True)
        signal = (found.chi_square + found.chi_square.sum(axis=1, keepdims=True) / np.maximum(n_genes, 1)) / 2
        kept = np.where(n_genes > 3, signal / (signal + 1), 1.0)
    if found.stuck.any():
        names = listing(np.array(design.batches[1:])[found.stuck.any(axis=1)])
        warn(f"The solver did not converge for {found.stuck.any(axis=0).sum():,} genes in batch {names}. {_advice()}")
    stretch, unknown = 1 + kept * (found.stretch - 1), np.where(start.status <= Status.SHIFT_ONLY, np.nan, 0.0)
    shift = stretch * start.shift + _offset(found, kept)
    return replace(
        start, scale=stretch * start.scale, shift=shift, scale_se=np.full_like(shift, np.nan), shift_se=unknown
    )
