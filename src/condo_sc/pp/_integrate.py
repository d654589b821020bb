"""From log-normalised cells to one embedding of all batches."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from anndata import AnnData

from .._anndata.integration import plan_integration
from .._anndata.reader import Input
from .._anndata.slots import resolve_input
from .._fit.options import Options


def integrate(
    adata: AnnData,
    batch_key: str | Sequence[str],
    label_key: str | None = None,
    *,
    confounder_keys: str | Sequence[str] | None = None,
    strength: float = 1.0,
    n_comps: int = 30,
    key_added: str | None = None,
    layer_added: str | None = None,
    layer: str | None = None,
    obsm: str | None = None,
    use: Any = None,
    genes: Any = None,
    copy: bool = False,
    n_jobs: int | None = None,
    rng: int | np.random.Generator | None = 0,
) -> AnnData | None:
    """Embed the cells of many batches together, with or without labels, in place of PCA and a correction of it.

    It finds the states that the batches share, as :func:`match` does, and undoes the move that each batch has given
    them. Near states move alike, and little moves where the genes show no batch effect. ``X`` is left alone.

    Parameters
    ----------
    adata
        Log-normalised cells by genes: dense, sparse, backed or dask.
    batch_key
        The ``obs`` column of batches, or several that are crossed or nested, such as chemistry and donor. Cells with
        no batch teach nothing, and are placed as those of the largest batch are.
    label_key
        An ``obs`` column with the labels of some or all cells, and missing values elsewhere.
    confounder_keys
        ``obs`` columns of biology to keep that is no cell type, such as a condition or a time point. Each value is a
        level. Batches may be nested in them, and their effect stays as far as it exceeds what batches differ by anyway.
    strength
        Scales how far a state may move beyond its batch, from 0 to 10. At 0 each batch moves as a whole.
    n_comps
        Number of components, or of the dimensions of `obsm` if those are fewer.
    key_added
        The embedding's name in place of ``X_condo``. Both ``"X_k"`` and ``"k"`` put the states in ``obs["k_state"]``.
        Without it, only the results of an earlier integration are replaced.
    layer_added
        Also correct every gene, by the local map given the states, and write the result to this layer. With a
        condition in `confounder_keys` each batch gets one map, so the response stays: batches that are nested in a
        level move onto their mean, with the same mix of the other batch columns in every level, and the others are
        compared level by level.
    layer, obsm, use
        What to read instead of ``X``: a layer, an uncorrected embedding such as LSI, or ``use="raw"``.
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
    if isinstance(label_key, list | tuple):
        raise TypeError(
            "The third argument of integrate is label_key, which is one column of cell types and not a list, as in "
            f"label_key={next(iter(label_key), 'cell_type')!r}. Other biology to keep, such as a condition, goes in "
            "confounder_keys=[...]."
        )
    source = Input.read(adata, resolve_input(layer, obsm, use), n_jobs)
    _, result = plan_integration(
        source,
        batch_key,
        label_key,
        Options(n_jobs=n_jobs, rng=rng),
        confounder_keys=confounder_keys,
        strength=strength,
        n_comps=n_comps,
        key_added=key_added,
        layer_added=layer_added,
        genes=genes,
        copy=copy,
    )
    return result.deliver(adata, copy)
