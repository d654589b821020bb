"""Mapping new batches onto a saved reference."""

from typing import Any

from anndata import AnnData

from .._anndata.reader import Input
from .._anndata.slots import resolve_input
from .._fit.options import Options
from .._reference.mapping import plan_mapping, summary
from .._reference.reference import Reference
from .._utils.messages import inform


def map_query(
    query: AnnData,
    reference: Reference,
    batch_key: str | None = None,
    label_key: str | None = None,
    *,
    gene_symbols: str | None = None,
    layer: str | None = None,
    use: Any = None,
    key_added: str | None = None,
    copy: bool = False,
    n_jobs: int | None = None,
) -> AnnData | None:
    """Label new batches, place them on a reference's axes, and correct their genes. The reference does not change.

    Normalise the query as the reference was. Genes are matched by name, in any order; a warning counts those that
    either side lacks. Cells of a distinct type that the reference lacks get no label, and are still corrected.
    Empty cells get none either. Genes that are NaN in a whole batch, or padded with zeros, count as absent.

    Parameters
    ----------
    query
        The new cells or samples by genes: dense, sparse, backed or dask.
    reference
        From :meth:`Reference.from_anndata <condo_sc.Reference.from_anndata>` or
        :meth:`Reference.load <condo_sc.Reference.load>`.
    batch_key
        The ``obs`` column of the query's batches. By default all cells are of one batch, named ``"query"``.
    label_key
        An ``obs`` column of the query's own labels, spelled as the reference's are. They are kept, and only cells
        without one are labelled by expression. Give it for bulk samples.
    gene_symbols
        A ``var`` column to match genes by, in place of ``var_names``.
    layer, use
        What to read instead of ``X``: a layer's name, or ``use="raw"``.
    key_added
        A name to write under in place of ``condo``. Without it, only the results of an earlier mapping are replaced.
    copy
        Return a mapped copy, and leave `query` as it is.
    n_jobs
        Number of threads; by default one for each core. It does not change the result.

    Returns
    -------
    None, or an AnnData if ``copy=True``
        These are written, and ``X`` is left alone.

        ``obs["condo_label"]``
            The reference's labels as categories; missing for a type that the reference lacks.
        ``uns["condo_inferred"]["condo_label"]``
            Marks those labels as inferred, so that no score takes them for truth.
        ``obs["condo_confidence"]``
            From 0 to 1: the probability of the likeliest label, times that of the type being known. It is 1 for a
            label that was given.
        ``obsm["X_condo"]``
            The cells on the reference's axes, without the batch effect; or in the space of the atlas's ``X_condo``, if
            it was integrated.
        ``obs["condo_NAME"]``, ``obsm["X_condo_umap"]``
            One for each of the reference's `transfer_keys`. The columns are missing for a cell with no label. Those
            of an earlier mapping under the same name are removed, unless you have changed them.
        ``layers["condo"]``
            Genes corrected by a scale and a shift; lazy if the query is backed or dask. Its record is in
            ``uns["condo"]`` and ``varm``, as :func:`correct` writes it.

    Examples
    --------
    >>> import condo_sc as cs
    >>> adata = cs.datasets.simulate()
    >>> atlas, query = (adata[adata.obs["batch"] == name].copy() for name in ("v1", "v2"))
    >>> cs.pp.map_query(query, cs.Reference.from_anndata(atlas, "cell_type"))
    """
    if not isinstance(reference, Reference):
        raise TypeError(
            f"reference must be a Reference, not {type(reference).__name__}. Make one with cs.Reference.from_anndata, "
            "or read a file with cs.Reference.load."
        )
    source = Input.read(query, resolve_input(layer, None, use), n_jobs, needs_genes=True)
    result = plan_mapping(
        source, reference, batch_key, label_key, Options(n_jobs=n_jobs), key_added, copy, gene_symbols
    )
    inform(summary(result))
    return result.deliver(query, copy)
