"""Confounded data whose batch effect is known."""

from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Integral

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy.optimize import brentq
from scipy.sparse import csr_matrix

_BLOCK_ENTRIES = 2**20
# Detection is decided by 16 random bits an entry, since floats would take several times as long to draw.
_DETECTION_STEPS = 2**16
# In sparse data no true value lies below the floor and no shift reaches it, so observed values stay positive.
_FLOOR = 0.6
_LARGEST_SPARSE_SHIFT = 0.5


def simulate(
    n_cells: int = 2000,
    n_genes: int = 500,
    *,
    n_batches: int = 2,
    n_types: int = 4,
    age: bool = False,
    sparse: bool = True,
    density: float | None = None,
    skew: float = 4.0,
    effect: float = 1.0,
    truth: bool = True,
    rng: int | np.random.Generator | None = 0,
) -> AnnData:
    """Simulate batches that differ both in their biology and by a known scale and shift of each gene.

    Parameters
    ----------
    n_cells
        Cells in all, shared evenly among the batches.
    n_genes
        Number of genes.
    n_batches
        Number of batches. ``"v1"`` is the reference and has no batch effect.
    n_types
        Number of cell types.
    age
        Add a continuous confounder, on which each gene depends along its own curve. Every batch covers 40 years,
        from 20 to 60 in the first up to 40 to 80 in the last.
    sparse
        Make a CSR matrix that resembles log-normalised single cells, where the batch effect changes only the
        non-zero values and keeps them positive. Otherwise make a dense one with Gaussian noise, like microarrays.
    density
        Expected share of non-zero values in sparse data; 0.2 by default.
    skew
        How many times more frequent a batch's commonest type is than its rarest. The types that are common in
        ``"v1"`` are rare in ``"v2"``, and further batches rank them at random. 1 gives all the same composition.
    effect
        Strength of the batch effect; 0 gives none. The logarithm of the scales has deviation ``0.25 * effect``.
    truth
        Keep the values from before the batch effect. Leaving them out halves the memory and does not change ``X``.
    rng
        Seed or generator.

    Returns
    -------
    AnnData
        ``X``
            Observed values, float32. Sparse ones are marked as natural logarithms in ``uns["log1p"]``.
        ``obs["batch"]``, ``obs["cell_type"]``
            ``"v1"``, ``"v2"``, ... and ``"type1"``, ``"type2"``, ...
        ``obs["age"]``
            Years, with ``age=True``.
        ``layers["truth"]``
            Values before the batch effect, with ``truth=True``.
        ``varm["true_scale"]``, ``varm["true_shift"]``
            The correcting map, as tables with a column per batch: ``truth = scale * X + shift``, on the non-zero
            values of sparse data and on all values of dense data.
    """
    sizes = {"n_cells": n_cells, "n_genes": n_genes, "n_batches": n_batches, "n_types": n_types}
    _check(sizes, sparse, density, skew, effect)
    generator = np.random.default_rng(rng)
    cells = _draw_cells(n_cells, n_batches, n_types, age, skew, generator)
    genes = _draw_genes(n_genes, n_batches, n_types, sparse, effect, generator)
    if sparse:
        observed, true = _sparse_values(cells, genes, 0.2 if density is None else density, truth, generator)
    else:
        observed, true = _dense_values(cells, genes, truth, generator)

    batches = _names("v", n_batches)
    obs = pd.DataFrame(index=_names("cell", n_cells))
    obs["batch"] = pd.Categorical.from_codes(cells.batch, batches)
    obs["cell_type"] = pd.Categorical.from_codes(cells.type, _names("type", n_types))
    if cells.age is not None:
        obs["age"] = cells.age
    adata = AnnData(observed, obs=obs, var=pd.DataFrame(index=_names("gene", n_genes)))
    if sparse:
        adata.uns["log1p"] = {"base": None}
    if truth:
        adata.layers["truth"] = true
    for key, values in (("true_scale", genes.scale), ("true_shift", genes.shift)):
        adata.varm[key] = pd.DataFrame(values.T.astype(np.float64), index=adata.var_names, columns=batches)
    return adata


def _check(sizes: dict[str, int], sparse: bool, density: float | None, skew: float, effect: float) -> None:
    for name, size in sizes.items():
        if not isinstance(size, Integral):
            raise TypeError(f"{name} must be an integer, not {size!r}.")
        if size < 1:
            raise ValueError(f"{name} must be at least 1, not {size}.")
    if sizes["n_batches"] > sizes["n_cells"]:
        raise ValueError(f"n_batches={sizes['n_batches']} needs at least as many cells; raise n_cells.")
    if density is not None and not sparse:
        raise ValueError("density applies to sparse data only. Leave it out, or pass sparse=True.")
    if density is not None and not 1e-4 <= density <= 1:
        raise ValueError(f"density is the share of non-zero values, from 0.0001 to 1, not {density}.")
    if not 1 <= skew < np.inf:
        raise ValueError(f"skew must be finite and at least 1 (equal composition), not {skew}.")
    if not 0 <= effect <= 20:
        raise ValueError(f"effect must lie between 0 (no batch effect) and 20, not {effect}.")


def _names(prefix: str, n: int) -> list[str]:
    return [f"{prefix}{i + 1}" for i in range(n)]


@dataclass
class _Cells:
    batch: np.ndarray
    type: np.ndarray
    age: np.ndarray | None

    def blocks(self, n_genes: int) -> Iterator[slice]:
        step = max(1, _BLOCK_ENTRIES // n_genes)
        return (slice(start, start + step) for start in range(0, len(self.batch), step))


@dataclass
class _Genes:
    abundance: np.ndarray  # (genes,), on a log scale
    type_effect: np.ndarray  # (types, genes)
    noise: np.ndarray  # (genes,)
    slope: np.ndarray  # (genes,)
    bend: np.ndarray  # (genes,)
    scale: np.ndarray  # (batches, genes)
    shift: np.ndarray  # (batches, genes)

    def age_effect(self, years: np.ndarray, columns: np.ndarray | slice) -> np.ndarray:
        centred = (years - 50) / 30
        return centred * (self.slope[columns] + centred * self.bend[columns])


def _draw_cells(n_cells: int, n_batches: int, n_types: int, age: bool, skew: float, rng: np.random.Generator) -> _Cells:
    batch = np.arange(n_cells) * n_batches // n_cells
    shares = np.geomspace(skew, 1, n_types)
    shares /= shares.sum()
    rankings = [shares, shares[::-1], *(rng.permutation(shares) for _ in range(n_batches - 2))]
    types = np.concatenate([rng.choice(n_types, size, p=rankings[b]) for b, size in enumerate(np.bincount(batch))])
    years = np.linspace(20, 40, n_batches)[batch] + rng.uniform(0, 40, n_cells) if age else None
    return _Cells(batch, types, years)


def _draw_genes(
    n_genes: int, n_batches: int, n_types: int, sparse: bool, effect: float, rng: np.random.Generator
) -> _Genes:
    def normal(*shape: int) -> np.ndarray:
        return rng.standard_normal((*shape, n_genes), dtype=np.float32)

    abundance = 1.5 * normal()
    # Every gene differs a little between types, and about a tenth mark each type strongly.
    type_effect = 0.3 * normal(n_types) + (normal(n_types) > 1.28) * np.float32(1.5)
    noise, slope, bend = 0.5 * np.exp(0.25 * normal()), 0.5 * normal(), 0.4 * normal()
    scale, offset = np.exp(0.25 * float(effect) * normal(n_batches)), 0.5 * float(effect) * normal(n_batches)
    # Dense values are stretched about the gene's own level, so that they stay in a plausible range.
    shift = _LARGEST_SPARSE_SHIFT * np.tanh(offset) if sparse else offset + (1 - scale) * _dense_level(abundance)
    scale[0], shift[0] = 1, 0
    return _Genes(abundance, type_effect, noise, slope, bend, scale, shift)


def _dense_level(abundance: np.ndarray) -> np.ndarray:
    return 8 + abundance


def _dense_values(
    cells: _Cells, genes: _Genes, truth: bool, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray | None]:
    n_genes = len(genes.abundance)
    observed = np.empty((len(cells.batch), n_genes), np.float32)
    true = np.empty_like(observed) if truth else None
    means = _dense_level(genes.abundance) + genes.type_effect
    for rows in cells.blocks(n_genes):
        values = means[cells.type[rows]]
        values += genes.noise * rng.standard_normal(values.shape, dtype=np.float32)
        if cells.age is not None:
            values += genes.age_effect(cells.age[rows, None].astype(np.float32), slice(None))
        batch = cells.batch[rows]
        observed[rows] = (values - genes.shift[batch]) / genes.scale[batch]
        if true is not None:
            true[rows] = values
    return observed, true


def _poisson_rates(genes: _Genes, type_counts: np.ndarray, density: float) -> np.ndarray:
    """Expected molecules by type and gene, at the sequencing depth that detects `density` of all entries."""
    relative = np.exp(genes.abundance + genes.type_effect, dtype=np.float64)

    def excess(log_depth: float) -> float:
        detected = -np.expm1(-np.exp(log_depth) * relative).mean(axis=1)
        return np.average(detected, weights=type_counts) - density

    return np.exp(brentq(excess, -40, 40, xtol=1e-6)) * relative


def _sparse_values(
    cells: _Cells, genes: _Genes, density: float, truth: bool, rng: np.random.Generator
) -> tuple[csr_matrix, csr_matrix | None]:
    n_cells, (n_types, n_genes) = len(cells.batch), genes.type_effect.shape
    type_counts = np.bincount(cells.type, minlength=n_types)
    rates = _poisson_rates(genes, type_counts, density)
    thresholds = (-np.expm1(-rates) * (_DETECTION_STEPS - 1)).astype(np.uint16)
    log_heights = np.log(0.5 + np.log1p(np.minimum(rates, 20)) / 2).astype(np.float32).ravel()

    # Room for ten deviations above the expected count, so that blocks are written in place and never joined.
    expected = type_counts @ (thresholds.sum(axis=1) + n_genes) / _DETECTION_STEPS
    room = int(expected + 10 * np.sqrt(expected) + 50)
    index_type = np.int32 if room < 2**31 else np.int64
    indptr, indices = np.zeros(n_cells + 1, index_type), np.empty(room, index_type)
    observed, true = np.empty(room, np.float32), np.empty(room if truth else 0, np.float32)

    end = 0
    for rows in cells.blocks(n_genes):
        types = cells.type[rows]
        size = len(types) * n_genes
        bits = rng.integers(2**64, size=-(-size // 4), dtype=np.uint64).view(np.uint16)[:size]
        found = np.flatnonzero(bits.reshape(-1, n_genes) <= thresholds[types])
        row_starts = np.arange(len(types) + 1) * n_genes
        bounds = np.searchsorted(found, row_starts)
        counts = np.diff(bounds)
        columns = found - row_starts[:-1].repeat(counts)

        variation = genes.noise[columns] * rng.standard_normal(len(found), dtype=np.float32)
        if cells.age is not None:
            variation += genes.age_effect(cells.age[rows].astype(np.float32).repeat(counts), columns)
        values = _FLOOR + np.exp(log_heights[(types * n_genes).repeat(counts) + columns] + 0.6 * variation)
        in_batch = (cells.batch[rows] * n_genes).repeat(counts) + columns

        start, end = end, end + len(found)
        indptr[1:][rows] = start + bounds[1:]
        indices[start:end] = columns
        observed[start:end] = (values - genes.shift.take(in_batch)) / genes.scale.take(in_batch)
        if truth:
            true[start:end] = values

    shape = (n_cells, n_genes)
    matrix = csr_matrix((observed[:end], indices[:end], indptr), shape)
    return matrix, csr_matrix((true[:end], indices[:end].copy(), indptr.copy()), shape) if truth else None
