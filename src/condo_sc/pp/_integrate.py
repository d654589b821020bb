"""From log-normalised cells to one embedding of all batches."""

from typing import Any

import numpy as np
from anndata import AnnData

from .._anndata.integration import plan_integration
from .._anndata.reader import Input
from .._anndata.slots import resolve_input
from .._fit.options import Options


def integrate(
    adata: AnnData,
    batch_key: str,
    label_key: str | None = None,
    *,
    n_comps: int = 30,
    key_added: str | None = None,
    layer_added: str | None = None,
    layer: str | None = None,
    use: Any = None,
    genes: Any = None,
    copy: bool = False,
    n_jobs: int | None = None,
    rng: int | np.random.Generator | None = 0,
) -> AnnData | None:
    """Embed the cells of many batches together, with or without labels, in place of PCA and a correction of it.

    It takes components of the variation within batches, finds the states that the batches share as :func:`match`
    does, and moves each batch onto the largest by an affine map that compares like states. ``X`` is left alone.

    Parameters
    ----------
    adata
        Log-normalised cells by genes: dense, sparse, backed or dask.
    batch_key
        The ``obs`` column of batches. Cells with no batch are embedded and not corrected.
    label_key
        An ``obs`` column with the labels of some or all cells, and missing values elsewhere.
    n_comps
        Number of components.
    key_added
        The embedding's name in place of ``X_condo``. Both ``"X_k"`` and ``"k"`` put the states in ``obs["k_state"]``.
        Without it, only the results of an earlier integration are replaced.
    layer_added
        Also correct every gene, by the local map given the states, and write the result to this layer.
    layer, use
        What to read instead of ``X``: a layer's name, or ``use="raw"``.
    genes
        The genes to embed: names, a boolean array or a boolean ``var`` column. By default those that
        ``var["highly_variable"]`` marks, or all if there is no such column.
    copy, n_jobs, rng
        As for :func:`match`.

    Returns
    -------
    None, or an AnnData if ``copy=True``
        ``obsm["X_condo"]``
            The embedding, always in memory, for ``sc.pp.neighbors(adata, use="obsm.X_condo")``, or
            ``use_rep="X_condo"`` before scanpy 1.13.
        ``obs["condo_state"]``, ``obs["condo_state_confidence"]``, ``uns["condo_inferred"]``
            As :func:`match` writes them.
        ``uns["X_condo"]``
            What was learned. ``cs.Correction.from_anndata(adata, "X_condo")`` recovers it, to save, or to embed more
            cells of these batches with :func:`apply`.
        ``layers[layer_added]``, ``uns[layer_added]``
            The corrected genes and their record, as :func:`correct` writes them.

    Warns
    -----
    UserWarning
        If some batches seem to share no state with the others. They are embedded and not brought together.

    Examples
    --------
    >>> import condo_sc as cs
    >>> adata = cs.datasets.simulate()
    >>> cs.pp.integrate(adata, "batch")
    >>> adata.obsm["X_condo"].shape[1]
    30
    """
    source = Input.read(adata, resolve_input(layer, None, use), n_jobs, needs_genes=True)
    _, result = plan_integration(
        source,
        batch_key,
        label_key,
        Options(n_jobs=n_jobs, rng=rng),
        n_comps=n_comps,
        key_added=key_added,
        layer_added=layer_added,
        genes=genes,
        copy=copy,
    )
    return result.deliver(adata, copy)
