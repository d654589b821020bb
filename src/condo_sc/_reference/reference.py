"""An annotated data set, as the summaries that a new batch needs."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._anndata.columns import read_types
from .._anndata.genes import marked_genes
from .._anndata.reader import Input
from .._anndata.slots import resolve_input
from .._design.labels import Labels, as_list
from .._maps.projection import Projection
from .._matrix.floor import Floor
from .._matrix.mapped import mapped
from .._matrix.moments import Moments
from .._matrix.operation import Assignment
from .._stats.genes import variable_genes
from .._store.archive import NewerFormatError, read_archive, write_archive
from .._store.format import decode_values, encode_values
from .._summary.summary import FEWEST_STORED, Summary, summarise_groups
from .._utils.messages import inform, listing, option, warn
from .._utils.version import __version__
from .._values.normalisation import holds_a_sample
from .._values.recognise import LARGEST_LOG, logarithm_of, rounding_error
from .._values.values import SAME_SIZE_OF_A_QUERY, Kind, Values
from .axes import Axes, project
from .groups import Groups
from .transfer import Anchors, read_fields

FORMAT, VERSION = "condo_sc.Reference", 2
MAX_LABELS, MAX_AXES = 2000, 200
_MOMENTS = ("nonzero", "mean", "m2", "missing")
_MOST_MARKED, _STRETCHES = 5000, 6
# Axes are learned from sums of squares in single precision.
_LARGEST_VALUE = 1e15


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Reference:
    """What a new batch needs to know of an annotated data set: each label's moments, and the principal axes.

    It holds no cell and no sample. Get one from :meth:`from_anndata` or :meth:`load`, never from the constructor, and
    use it with :func:`condo_sc.pp.map_query`.
    """

    label_key: str
    """The ``obs`` column that held the labels."""
    labels: tuple[str, ...]
    """The labels that a query can be given."""
    genes: pd.Index
    """Names of the genes that can be corrected."""
    _summary: Summary
    _axes: Axes
    _values: Values
    """If they have a floor, the summary and the axes are of the values less that."""
    _anchors: Anchors | None = None
    _exposes: bool = False
    """Whether it is from a file of version 1 that gives samples away."""

    @classmethod
    def from_anndata(
        cls,
        adata: AnnData,
        label_key: str,
        *,
        transfer_keys: str | Sequence[str] = (),
        layer: str | None = None,
        use: Any = None,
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
            The ``obs`` column of labels. Cells without one are left out, and so is a label of under three cells.
        transfer_keys
            Further ``obs`` columns, of labels or of numbers such as a pseudotime, and ``obsm`` keys such as
            ``"X_umap"``, to give to a query. They are kept as means of small groups of cells. So is the
            ``obsm["X_condo"]`` of :func:`~condo_sc.pp.integrate`, in whose space a query then lands.
        layer, use
            What to read instead of ``X``: a layer's name, or ``use="raw"``.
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
        if not isinstance(n_comps, Integral) or not 1 <= n_comps <= MAX_AXES:
            raise ValueError(f"{option('n_comps')} must be a whole number from 1 to {MAX_AXES}, not {n_comps!r}.")
        source = Input.read(adata, resolve_input(layer, None, use), n_jobs, needs_genes=True)
        labels, genes = _stored_labels(adata, label_key), source.genes.copy()
        if genes.has_duplicates:
            raise ValueError(
                f"Gene names {listing(genes[genes.duplicated()].unique(), 5)} are repeated, so a query could not be "
                "matched to them. Call var_names_make_unique() on the reference, and later on each query."
            )
        columns = read_fields(adata, as_list(transfer_keys), labels.codes >= 0)
        _, rows, values = source.probe(replace(labels, labels=("",), codes=np.minimum(labels.codes, 0)))
        source.require(values, (Kind.LOGS, Kind.OTHER), "A reference takes log-normalised values")
        _require_one_normalisation(rows)
        matrix = source.matrix
        if values.floor:
            floor = Floor(np.full((1, len(genes)), values.floor), rounding_error(rows))
            matrix = mapped(matrix, floor, Assignment(np.zeros(adata.n_obs, int)))
        advice = "Use fewer genes, or coarser labels."
        summary = summarise_groups(matrix, labels.codes, len(labels.labels), np.arange(len(genes)), advice)
        _forget_the_rarely_measured(summary)
        groups = Groups.of(summary)
        axes = Axes.learn(matrix, labels.codes, groups, _axis_genes(source, groups), int(n_comps))
        reference = cls(
            label_key=str(label_key), labels=labels.labels, genes=genes, _summary=summary, _axes=axes, _values=values
        )
        if columns:
            points = project(matrix, Projection.onto(axes.columns, axes.centre, axes.loadings))
            reference = replace(reference, _anchors=Anchors.learn(points, labels.codes, columns))
        inform(f"Made {reference}.")
        return reference

    @property
    def n_cells(self) -> pd.Series:
        """How many cells stand behind each label."""
        return pd.Series(self._summary.sizes.astype(int), list(self.labels), name="n_cells")

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a versioned file that holds no pickle. It replaces `path` whole, or not at all."""
        if self._exposes:
            raise ValueError(
                "The reference is not saved: the release that made it kept enough to read samples back from it. Make "
                "it again with Reference.from_anndata."
            )
        moments = self._summary.moments
        header = {
            "format": FORMAT,
            "schema_version": VERSION,
            "written_by": __version__,
            "label_key": self.label_key,
            "labels": list(self.labels),
            "genes": self.genes.tolist(),
            "values": encode_values(self._values),
            "largest": float(moments.largest.max()),
            "negative": bool(moments.negative),
            "fractional": bool(moments.fractional),
        }
        arrays = {"sizes": self._summary.sizes, **{name: getattr(moments, name) for name in _MOMENTS}}
        if self._anchors is not None:
            header["anchors"], more = self._anchors.encode()
            arrays |= more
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
            moments.largest[:] = arrays["largest"] if "largest" in arrays else header["largest"]
            moments = replace(moments, negative=bool(header["negative"]), fractional=bool(header["fractional"]))
            axes = Axes(*(arrays[f"axes_{field.name}"] for field in fields(Axes)))
            counted = sizes.shape == (len(labels),) and (sizes >= 1).all() and np.isfinite(sizes).all()
            if not (counted and axes.is_sound(len(labels), len(genes)) and genes.is_unique):
                raise ValueError("its arrays do not fit together")
            summary = Summary.whole(sizes, moments)
            held = decode_values(header) if "values" in header else _values_of_version_1(summary)
            few = sizes.min() < FEWEST_STORED or sizes.sum() < FEWEST_STORED * len(axes.carry)
            exposes = bool(header["schema_version"] == 1 and (few or holds_a_sample(held.normalisation)))
            parts: dict[str, Any] = {"_summary": summary, "_axes": axes, "_values": held, "_exposes": exposes}
            if "anchors" in header:
                parts["_anchors"] = Anchors.decode(header["anchors"], arrays, axes.means.shape)
            return cls(label_key=header["label_key"], labels=labels, genes=genes, **parts)

    def __repr__(self) -> str:
        return (
            f"<Reference of {self.n_cells.sum():,} cells, {len(self.genes):,} genes and {len(self._axes.carry)} axes, "
            f"labelled {listing(self.labels)}>"
        )


def _stored_labels(adata: AnnData, label_key: str) -> Labels:
    named, labels = option("label_key", label_key), read_types(adata, label_key)
    sizes = np.bincount(labels.codes + 1, minlength=len(labels.labels) + 1)[1:]
    if not len(sizes):
        raise ValueError(f"No cell has a label in {named}. Annotate the cells first.")
    if sizes.max() < FEWEST_STORED or len(sizes) > MAX_LABELS:
        raise ValueError(
            f"{named} has {len(sizes):,} labels for {sizes.sum():,} cells. A reference takes up to {MAX_LABELS:,} "
            f"labels, of {FEWEST_STORED} cells or more. Name a coarser column, such as the cell type."
        )
    if len(rare := np.array(labels.labels)[sizes < FEWEST_STORED]):
        warn(
            f"Label {listing(rare)} has fewer than {FEWEST_STORED} cells, whose values its summary would give away, "
            "and is left out of the reference. To keep those cells, join it to another label."
        )
    return labels.among(label for label, size in zip(labels.labels, sizes, strict=True) if size >= FEWEST_STORED)


def _require_one_normalisation(rows: np.ndarray) -> None:
    """Batches that were normalised apart and then joined lie in stretches of the rows."""
    shown = [values for values in map(logarithm_of, np.array_split(rows, _STRETCHES)) if values.base]
    if how := next(filter(None, (values.conflict(shown[0], SAME_SIZE_OF_A_QUERY) for values in shown)), None):
        raise ValueError(
            f"Later cells are normalised otherwise than the first: {how}. Normalise all together, from the raw values."
        )


def _forget_the_rarely_measured(summary: Summary) -> None:
    """A gene that is missing in all but one or two of a label's samples would be stored as their values."""
    moments, sizes = summary.moments, summary.sizes[:, None]
    rare = sizes - moments.missing < FEWEST_STORED
    moments.missing[:] = np.where(rare, sizes, moments.missing)
    for array in (moments.nonzero, moments.mean, moments.m2):
        array[rare] = 0


def _axis_genes(source: Input, groups: Groups) -> np.ndarray:
    marked = marked_genes(source)
    variance = groups.total if marked is None else np.where(marked, groups.total, 0)
    if not variance.any():
        which = "" if marked is None else "that var['highly_variable'] marks "
        raise ValueError(f"No gene {which}varies among the labelled cells, so there are no axes. Check the matrix.")
    if variance.max() > _LARGEST_VALUE**2:
        raise ValueError(f"The matrix holds values beyond {_LARGEST_VALUE:g}. Replace them with NaN, which is ignored.")
    few = marked is not None and marked.sum() <= _MOST_MARKED
    return np.flatnonzero(variance) if few else variable_genes(groups.centre, variance)


def _values_of_version_1(summary: Summary) -> Values:
    """As far as the moments show: logarithms are small fractions that are not centred."""
    moments, whole = summary.moments, summary.moments.with_zeros(summary.sizes).merged()
    centred = moments.negative and np.mean(whole.mean**2) < np.mean(whole.variance)
    return Values(
        Kind.LOGS if moments.fractional and moments.largest.max() <= LARGEST_LOG and not centred else Kind.OTHER
    )
