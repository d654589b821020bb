"""An annotated data set, as the summaries that a new batch needs."""

import os
from dataclasses import dataclass, fields, replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._checks.values import raw_counts
from .._design.labels import Labels
from .._fit.options import check_n_jobs
from .._matrix import wrap
from .._matrix.moments import Moments
from .._stats.genes import variable_genes
from .._store.archive import NewerFormatError, read_archive, write_archive
from .._store.records import gene_names
from .._summary.summary import Summary
from .._utils.messages import inform, listing, option, warn
from .._utils.version import __version__
from .axes import Axes
from .groups import Groups, as_summary, summarise_groups

FORMAT, VERSION = "condo_sc.Reference", 1
MAX_LABELS, MAX_AXES = 2000, 200
_MOMENTS = ("nonzero", "mean", "m2", "missing", "largest")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Reference:
    """What a new batch needs to know of an annotated data set: each label's moments, and the principal axes.

    It holds no cells. Get one from :meth:`from_anndata` or :meth:`load`, never from the constructor, and use it with
    :func:`condo_sc.pp.map_query`.
    """

    label_key: str
    """The ``obs`` column that held the labels."""
    labels: tuple[str, ...]
    """The labels that a query can be given."""
    genes: pd.Index
    """Names of the genes that can be corrected."""
    _summary: Summary
    _axes: Axes

    @classmethod
    def from_anndata(
        cls,
        adata: AnnData,
        label_key: str,
        *,
        layer: str | None = None,
        n_comps: int = 30,
        n_jobs: int | None = None,
    ) -> "Reference":
        """Summarise annotated cells or samples. `adata` is only read.

        The values should be log-normalised and not scaled. If they come from several batches, correct those first and
        name the corrected `layer`. All genes are summarised. The axes use those that ``var["highly_variable"]`` marks,
        or else up to 3,000 that vary most.

        Parameters
        ----------
        adata
            Cells or samples by genes: dense, sparse, backed or dask.
        label_key
            The ``obs`` column of labels. Cells without one are left out.
        layer
            The layer to read instead of ``X``.
        n_comps
            Number of axes. There are fewer if the cells span fewer.
        n_jobs
            Number of threads; by default one for each core. It does not change the result.

        Returns
        -------
        Reference

        Examples
        --------
        >>> import condo_sc as cs
        >>> adata = cs.datasets.simulate()
        >>> reference = cs.Reference.from_anndata(adata[adata.obs["batch"] == "v1"], "cell_type")
        >>> reference.save("atlas.npz")
        """
        if not isinstance(adata, AnnData):
            raise TypeError(f"adata must be an AnnData, not {type(adata).__name__}.")
        if not isinstance(n_comps, Integral) or not 1 <= n_comps <= MAX_AXES:
            raise ValueError(f"{option('n_comps')} must be a whole number from 1 to {MAX_AXES}, not {n_comps!r}.")
        check_n_jobs(n_jobs)
        labels, genes = _read_labels(adata, label_key), gene_names(adata).copy()
        if genes.has_duplicates:
            raise ValueError(
                f"Gene names {listing(genes[genes.duplicated()].unique(), 5)} are repeated, so a query could not be "
                "matched to them. Call var_names_make_unique() on the reference, and later on each query."
            )
        matrix = wrap(_read_values(adata, layer), n_jobs)
        summary = summarise_groups(matrix, labels.codes, len(labels.labels), np.arange(len(genes)), genes)
        groups = Groups.of(summary)
        axes = Axes.learn(matrix, labels.codes, groups, _axis_genes(adata, groups), int(n_comps))
        if not (summary.moments.negative or summary.moments.fractional) and summary.moments.mean.max() > 1:
            warn(raw_counts())
        reference = cls(label_key=str(label_key), labels=labels.labels, genes=genes, _summary=summary, _axes=axes)
        inform(f"Made {reference}.")
        return reference

    @property
    def n_cells(self) -> pd.Series:
        """How many cells stand behind each label."""
        return pd.Series(self._summary.sizes.astype(int), list(self.labels), name="n_cells")

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a versioned file that holds no pickle. It replaces `path` whole, or not at all."""
        moments = self._summary.moments
        header = {
            "format": FORMAT,
            "schema_version": VERSION,
            "written_by": __version__,
            "label_key": self.label_key,
            "labels": list(self.labels),
            "genes": self.genes.tolist(),
            "negative": bool(moments.negative),
            "fractional": bool(moments.fractional),
        }
        arrays = {"sizes": self._summary.sizes, **{name: getattr(moments, name) for name in _MOMENTS}}
        write_archive(path, header, arrays | {f"axes_{name}": array for name, array in vars(self._axes).items()})

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Reference":
        """Read a file that :meth:`save` wrote, with this release or an earlier one."""
        advice = "Copy it again, or make a new one from the annotated data."
        with read_archive(path, FORMAT, "reference", advice) as (header, arrays):
            if header["schema_version"] > VERSION:
                raise NewerFormatError(repr(os.fspath(path)), f"format version {header['schema_version']}")
            labels, genes = tuple(map(str, header["labels"])), pd.Index(list(map(str, header["genes"])))
            sizes, moments = arrays["sizes"], Moments.empty(len(labels), len(genes))
            for name in _MOMENTS:
                if (values := arrays[name]).shape != moments.mean.shape or not np.isfinite(values).all():
                    raise ValueError(f"its array {name!r} has the wrong shape or is not finite")
                getattr(moments, name)[:] = values
            moments = replace(moments, negative=bool(header["negative"]), fractional=bool(header["fractional"]))
            axes = Axes(*(arrays[f"axes_{field.name}"] for field in fields(Axes)))
            counted = sizes.shape == (len(labels),) and (sizes >= 1).all() and np.isfinite(sizes).all()
            if not (counted and axes.is_sound(len(labels), len(genes)) and genes.is_unique):
                raise ValueError("its arrays do not fit together")
            summary = as_summary(sizes, moments)
            return cls(label_key=header["label_key"], labels=labels, genes=genes, _summary=summary, _axes=axes)

    def __repr__(self) -> str:
        return (
            f"<Reference of {self.n_cells.sum():,} cells, {len(self.genes):,} genes and {len(self._axes.carry)} axes, "
            f"labelled {listing(self.labels)}>"
        )


def _column(table: Any, name: str) -> pd.Series:
    return table[name] if isinstance(table, pd.DataFrame) else table[[name]].to_memory()[name]


def _read_labels(adata: AnnData, label_key: str) -> Labels:
    named = option("label_key", label_key)
    if not isinstance(label_key, str) or label_key not in adata.obs.columns:
        raise KeyError(f"{named} is not a column of adata.obs, which has {listing(adata.obs.columns, 30)}.")
    values = _column(adata.obs, label_key)
    labels = Labels.from_column(values)
    n_labels, n_cells = len(labels.labels), (labels.codes >= 0).sum()
    if values.dtype.kind == "f" and (values.dropna() % 1).any():
        raise ValueError(f"{named} holds measurements, and a reference needs categories, such as the cell type.")
    if not n_labels:
        raise ValueError(f"No cell has a label in {named}. Annotate the cells first.")
    if n_labels == n_cells or n_labels > MAX_LABELS:
        raise ValueError(
            f"{named} has {n_labels:,} labels for {n_cells:,} cells. A reference takes up to {MAX_LABELS:,} labels, "
            "and needs several cells of some. Name a coarser column, such as the cell type."
        )
    return labels


def _read_values(adata: AnnData, layer: str | None) -> Any:
    layers = [key for key in adata.layers if key is not None]
    values = adata.X if layer is None else adata.layers[layer] if layer in layers else None
    if values is None:
        wanted = "X" if layer is None else f"layer {layer!r}"
        raise KeyError(f"adata has no {wanted}. Its layers, for {option('layer')}, are {listing(layers)}.")
    return values


def _axis_genes(adata: AnnData, groups: Groups) -> np.ndarray:
    variance = groups.total
    if marked := "highly_variable" in adata.var.columns:
        chosen = _column(adata.var, "highly_variable").astype("boolean").to_numpy(bool, na_value=False)
        variance = np.where(chosen, variance, 0)
    if not variance.any():
        which = "that var['highly_variable'] marks " if marked else ""
        raise ValueError(f"No gene {which}varies among the labelled cells, so there are no axes. Check the matrix.")
    return np.flatnonzero(variance) if marked and chosen.sum() <= 5000 else variable_genes(groups.centre, variance)
