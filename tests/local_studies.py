"""Studies whose batch effect differs between cell types, in a known way."""

import numpy as np
import scipy.sparse as sp
from studies import annotate, corrected, dense, fitted

SKEWED = {"t": {"A": 300, "B": 80, "C": 150}, "s": {"A": 80, "B": 300, "C": 150}}
MARKERS = {"A": slice(0, 15), "B": slice(15, 30), "C": slice(30, 45), "D": slice(45, 60)}
INDUCED = slice(60, 70)
"""Genes that the target's cells of type A express, and hardly any others."""


def local(adata, *arguments, **options):
    return corrected(adata, *arguments, transform_type="local", **options)


def fit_local(adata, *arguments, **options):
    return fitted(adata, *arguments, transform_type="local", **options)


def _labels(cells):
    pairs = [(batch, kind) for batch, row in cells.items() for kind, n in row.items() for _ in range(n)]
    return np.array(pairs).T


def gaussian(cells=SKEWED, n_genes=40, specific=1.0, seed=0):
    """The data and the truth. Each source scales and shifts each gene, and `specific` varies both by type."""
    rng, (batch, kind) = np.random.default_rng(seed), _labels(cells)
    truth, values = np.empty((2, len(batch), n_genes))
    for name in np.unique(kind):
        truth[kind == name] = 2 * rng.normal(size=n_genes) + rng.normal(size=((kind == name).sum(), n_genes))
    values[:] = truth
    for source in list(cells)[1:]:
        log_scale, shift = 0.2 * rng.normal(size=n_genes), rng.normal(size=n_genes)
        for name in cells[source]:
            own, (stretch, step) = (batch == source) & (kind == name), specific * rng.normal(size=(2, n_genes))
            values[own] = (truth[own] - shift - step) / np.exp(log_scale + 0.2 * stretch)
    return annotate(values, batch=batch, type=kind), truth


def sparse(cells=SKEWED, n_genes=300, effect=1.0, seed=0):
    """Log-normalised counts, with markers of each type and, unless `effect` is zero, `INDUCED` genes."""
    rng, (batch, kind) = np.random.default_rng(seed), _labels(cells)
    rates = np.tile(np.exp(rng.normal(-1.2, 1.2, n_genes)), (len(batch), 1))
    rates[:, : INDUCED.stop] = 0.01
    for name, genes in MARKERS.items():
        rates[kind == name, genes] = 6
    rates[batch == "t"] *= np.exp(0.5 * effect * rng.normal(size=n_genes))
    if effect:
        rates[(batch == "t") & (kind == "A"), INDUCED] = 4
    counts = rng.poisson(rates * rng.lognormal(0, 0.25, (len(batch), 1)))
    values = np.log1p(counts / counts.sum(axis=1, keepdims=True) * 1e3)
    return annotate(sp.csr_matrix(values, dtype=np.float32), batch=batch, type=kind)


def cells_of(adata, batch, kind):
    return ((adata.obs["batch"] == batch) & (adata.obs["type"] == kind)).to_numpy()


def gap(adata, values, kinds="ABC", batches="st"):
    """The root mean square difference between two batches' means in some types."""
    means = np.array([[np.nanmean(dense(values)[cells_of(adata, b, k)], axis=0) for k in kinds] for b in batches])
    return np.sqrt(np.mean((means[0] - means[1]) ** 2))
