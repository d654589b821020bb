"""Finding the cell states that batches share."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from anndata import AnnData

from .._anndata.claims import claim
from .._anndata.columns import warn_of_unassigned
from .._anndata.integration import STATE_KEY, find_states, state_slots
from .._anndata.parts import Parts
from .._anndata.reader import Input
from .._anndata.slots import resolve_input
from .._fit.options import Options


def match(
    adata: AnnData,
    batch_key: str | Sequence[str],
    label_key: str | None = None,
    *,
    key_added: str | None = None,
    layer: str | None = None,
    obsm: str | None = None,
    use: Any = None,
    genes: Any = None,
    copy: bool = False,
    n_jobs: int | None = None,
    rng: int | np.random.Generator | None = 0,
) -> AnnData | None:
    """Find the cell states that batches share, to serve as the confounder of :func:`correct`.

    The batches may differ in composition, and a cell with no counterpart in another batch is left unmatched. The
    number of states comes from the data, and they are often finer than cell types. The order of the cells and the
    names of the batches do not affect the result.

    Parameters
    ----------
    adata
        Log-normalised cells by genes: dense, sparse, backed or dask.
    batch_key
        The ``obs`` column of batches, or several whose combinations are the batches. Cells with no batch are left
        unmatched.
    label_key
        An ``obs`` column with the labels of some cells, such as those of one batch, and missing values elsewhere.
        They are kept, and extended to the cells that are like them.
    key_added
        The ``obs`` column to write; by default ``"condo_state"``, if it is free or an earlier match wrote it.
    layer, obsm, use
        What to read instead of ``X``: a layer's name, an uncorrected embedding's, or ``use="raw"``.
    genes
        The genes to compare: names, a boolean array or a boolean ``var`` column. By default those that
        ``var["highly_variable"]`` marks, or all if there is no such column.
    copy
        Return a copy with the result, and leave `adata` as it is.
    n_jobs
        Number of threads; by default one for each core. It does not change the result.
    rng
        Seed or generator. The states and the embedding do not depend on it, as nothing in their fit is random.

    Returns
    -------
    None, or an AnnData if ``copy=True``
        ``obs[key_added]``
            The given labels, and ``"state 1"``, ``"state 2"`` and so on for shared states that have none. Missing
            where a cell has no counterpart.
        ``obs[key_added + "_confidence"]``
            How surely the cell is in that state rather than another: 1 for a given label, and 0 for no state.
        ``uns["condo_inferred"][key_added]``
            Marks the column as inferred, so that :func:`condo_sc.metrics.evaluate` does not score on it as truth.

    Warns
    -----
    UserWarning
        If some batches seem to share no state with the others.

    Examples
    --------
    >>> import condo_sc as cs
    >>> adata = cs.datasets.simulate()
    >>> cs.pp.match(adata, "batch")
    >>> cs.pp.correct(adata, "batch", "condo_state", "v2", "v1")
    """
    options, key = Options(n_jobs=n_jobs, rng=rng), STATE_KEY if key_added is None else key_added
    source = Input.read(adata, resolve_input(layer, obsm, use), n_jobs)
    claim(adata, state_slots(key)[:1], "match", named=key_added is not None, copy=copy)
    claim(adata, state_slots(key)[1:], "match", named=False, copy=copy)
    states = find_states(source, Parts.read(adata, batch_key, None), label_key, key, genes, options)
    warn_of_unassigned(states.batches, "get no state")
    return states.result(adata, "match").deliver(adata, copy)
