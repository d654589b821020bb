"""Learning a batch correction, applying it, or both."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from anndata import AnnData

from .._anndata.correcting import for_fitted_cells, for_new_cells, learn, plan_output
from .._anndata.reader import Input
from .._anndata.slots import resolve_input
from .._anndata.writer import Result
from .._correction.correction import Correction
from .._fit.options import Options


def correct(
    adata: AnnData,
    batch_key: str | None,
    confounder_keys: str | Sequence[str] | None,
    source: Any = None,
    target: Any = None,
    *,
    layer: str | None = None,
    obsm: str | None = None,
    key_added: str | None = None,
    copy: bool = False,
    use: Any = None,
    out: Any = False,
    genes: Any = None,
    fit_on: Any = None,
    within: str | None = None,
    remove: str | Sequence[str] | None = None,
    transform_type: str = "location-scale",
    divergence: str = "reverse-kl",
    model: str = "auto",
    prior: str = "product",
    covariance: str = "auto",
    kernel: Callable[..., Any] | None = None,
    shrink: bool = True,
    keep_zeros: bool | None = None,
    nonnegative: bool | None = None,
    n_jobs: int | None = None,
    rng: int | np.random.Generator | None = 0,
) -> Any:
    """Move batches onto a reference batch, and keep the biology in which they differ.

    Each gene's scale and shift are learned by comparing cells with like confounders, then applied to every cell of the
    source. The values should be log-normalised, or otherwise roughly Gaussian. NaN is ignored and stays in place.

    Parameters
    ----------
    adata
        Cells or samples by genes.
    batch_key
        The ``obs`` column of batches. Cells with no batch are left unchanged. None says that all are of one batch,
        from which only `remove` is taken.
    confounder_keys
        One ``obs`` column or several: the biology to keep. Categorical, string and boolean columns are categories, and
        numeric ones are continuous. Cells with a missing value are left out of the fit, and still corrected. An empty
        list gives the correction that is blind to biology.
    source
        The batch or batches to change; by default all but the target. Other batches take no part.
    target
        The reference batch, which never changes; by default the one that best covers the others.
    layer, obsm
        The layer or embedding to read instead of ``X``.
    key_added
        Write to ``layers[key_added]``, or ``obsm[key_added]`` for an embedding, instead of replacing what was read.
    copy
        Return a corrected copy, and leave `adata` as it is.
    use
        What to read, in scanpy's newer spelling: ``"X"``, ``"raw"``, ``"layers.name"``, ``"obsm.name"`` or an
        ``anndata.acc`` accessor. raw is never replaced, so it needs `key_added` or `out`, and a layer gets the genes
        of ``X``.
    out
        Where to write, spelled as `use` is. ``True`` returns the matrix and writes nothing.
    genes
        The genes to correct: names, a boolean array or a boolean ``var`` column. The others pass through.
    fit_on
        The cells to learn from, such as controls: a boolean array or a boolean ``obs`` column. All are corrected.
        Samples that vary much less than the others, as pooled quality controls do, give a shift and no scale.
    within
        An ``obs`` column, such as the condition, in which the batches are nested. They are corrected inside each of
        its levels, and the levels are never compared. They move onto the level's mean, unless `target` lists one
        batch for each level.
    remove
        Further technical ``obs`` columns to take out: categories, such as a plate, or numbers, such as the run order,
        which get a smooth curve in each batch. This changes the target too, and :func:`apply` needs these columns.
    transform_type
        ``"location-scale"`` gives each gene a scale and a shift, and ``"shift"`` only a shift. ``"local"`` lets these
        follow the cell's state. ``"counts"`` takes raw counts and returns whole counts. ``"affine"`` mixes features,
        and suits embeddings.
    divergence
        What is minimised between the two sides' conditional distributions. The KL divergences compare means and
        variances; ``"mmd"`` compares whole distributions, and is slower.
    model
        How a gene depends on the confounders. ``"auto"`` takes ``"mixture"`` for categories, ``"gp"`` when a
        confounder is continuous or has a kernel, and ``"linear"`` when several categorical confounders share few
        combinations. MMD takes ``"kernel"`` or ``"forest"``.
    prior
        Which confounder values weigh most: those common on both sides (``"product"``), in the ``"source"``, in the
        ``"target"``, or in either (``"sum"``).
    covariance
        How an affine map by KL divergence regularises covariances.
    kernel
        A scikit-learn kernel, or a function that gives the similarity of two confounder values, which may be any
        objects.
    shrink
        Share strength between genes. ``False`` gives each gene its own estimate.
    keep_zeros
        ``True`` leaves every zero as it is, and ``False`` moves zeros like other values, which makes the result dense.
        By default, where no value is negative, a gene that the target detects more often has that share of its zeros
        lifted, and one that it never detects is set to zero. Sparse stays sparse.
    nonnegative
        Floor the result at zero. By default, when no value is negative.
    n_jobs
        Number of threads; by default one for each core. It does not change the result.
    rng
        Seed or generator, for the variants that sample cells.

    Returns
    -------
    None, an AnnData if ``copy=True``, or the matrix if ``out=True``
        Otherwise these are written. A named output puts its name in place of ``condo``.

        ``X``, or the slot chosen
            Corrected values. Floats keep their precision, and integers become floats.
        ``varm["condo_scale"]``, ``varm["condo_shift"]``
            Genes by sources, with ``condo_scale_se``, ``condo_shift_se`` and ``condo_status`` beside them, and
            ``condo_lift_share`` and its kin where zeros may be lifted.
            :func:`condo_sc.get.parameters` shows them as a table.
        ``uns["condo"]``
            The sources, the target, the options as resolved and the overlap; for an embedding or an affine map, also
            the parameters.

    Raises
    ------
    ValueError
        If a batch shares no level or range of the confounders with the others. Nothing is written.

    Examples
    --------
    >>> import condo_sc as cs
    >>> adata = cs.datasets.simulate(age=True)
    >>> cs.pp.correct(adata, "batch", ["cell_type", "age"], "v2", "v1")
    """
    options, given = Options.pick(locals()), Input.read(adata, resolve_input(layer, obsm, use), n_jobs)
    output, design = plan_output(given, key_added, out, copy), (batch_key, confounder_keys, source, target)
    correction = learn(given, *design, options, genes=genes, fit_on=fit_on, within=within, remove=remove)
    delivery = for_fitted_cells(given, output, correction)
    return Result([delivery]).deliver(adata, copy) if output else delivery.compute()


def fit(
    adata: AnnData,
    batch_key: str | None,
    confounder_keys: str | Sequence[str] | None,
    source: Any = None,
    target: Any = None,
    *,
    layer: str | None = None,
    obsm: str | None = None,
    use: Any = None,
    genes: Any = None,
    fit_on: Any = None,
    within: str | None = None,
    remove: str | Sequence[str] | None = None,
    transform_type: str = "location-scale",
    divergence: str = "reverse-kl",
    model: str = "auto",
    prior: str = "product",
    covariance: str = "auto",
    kernel: Callable[..., Any] | None = None,
    shrink: bool = True,
    keep_zeros: bool | None = None,
    nonnegative: bool | None = None,
    n_jobs: int | None = None,
    rng: int | np.random.Generator | None = 0,
) -> Correction:
    """Learn a correction and write nothing. The parameters are those of :func:`correct`.

    Returns
    -------
    Correction
        To give to :func:`apply`, now or after saving and loading.
    """
    options, given = Options.pick(locals()), Input.read(adata, resolve_input(layer, obsm, use), n_jobs)
    design = batch_key, confounder_keys, source, target
    return learn(given, *design, options, genes=genes, fit_on=fit_on, within=within, remove=remove)


def apply(
    adata: AnnData,
    correction: Correction,
    *,
    batch_key: str | None = None,
    source: Any = None,
    layer: str | None = None,
    obsm: str | None = None,
    key_added: str | None = None,
    copy: bool = False,
    use: Any = None,
    out: Any = False,
    n_jobs: int | None = None,
) -> Any:
    """Correct new cells, which need no confounders.

    Normalise them as the fitted cells were, or they are refused. Genes are matched by name, in any order; a warning
    counts those that either side lacks, and genes that the correction does not know pass through.

    Parameters
    ----------
    adata
        The new cells; one is enough.
    correction
        From :func:`fit`, :meth:`Correction.load <condo_sc.Correction.load>` or
        :meth:`Correction.from_anndata <condo_sc.Correction.from_anndata>`.
    batch_key
        The ``obs`` column of batches; by default the one that the fit used. A batch that the fit never saw is an error.
    source
        Instead of `batch_key`: the batch that all the cells are from.
    layer, obsm, key_added, copy, use, out, n_jobs
        As for :func:`correct`.

    Returns
    -------
    None, an AnnData if ``copy=True``, or the matrix if ``out=True``
        The same fields are written as by :func:`correct`.
    """
    given = Input.read(adata, resolve_input(layer, obsm, use), n_jobs)
    if not isinstance(correction, Correction):
        raise TypeError(
            f"correction must be a Correction, not {type(correction).__name__}. Get one from cs.pp.fit, or from a "
            "file with cs.Correction.load."
        )
    output = plan_output(given, key_added, out, copy, correction._map.EMBEDS)
    delivery = for_new_cells(given, output, correction, batch_key, source)
    return Result([delivery]).deliver(adata, copy) if output else delivery.compute()
