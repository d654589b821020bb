"""What an embedding did to the biology, as far as that shows without labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._anndata.columns import check_anndata
from .._anndata.slots import Slot
from .._design.labels import JOINED, as_list
from .._matrix.threads import serial_blas
from .._stats.pca import leading_axes
from .._stats.regress import means_by, slopes_within
from .._stats.sample import members
from .._store.records import records
from .._utils.messages import listing
from ._embedded import N_COMPONENTS, Embedded, read_conditions, read_embedded, unmatched_cells
from ._kinds import Clusters, find_kinds
from ._markers import Markers
from ._pair import Pair, find_pair
from ._scores import N_NEIGHBORS, nearest, same_neighbors

# Rises in the share of neighbours that are of another kind. One kind's is noisy, and must be large to count alone. The
# mean of all kinds is not, and once that has risen, the clusters that carry the rise count too.
_ALONE, _IN_THE_MEAN, _CARRYING = 0.2, 0.01, 0.05
# A kind of fewer cells counts for that much less, since a few neighbours decide its share.
_WHOLE_KIND = 2 * N_NEIGHBORS
FEWEST_OF_A_BATCH = 5
"""With fewer cells, a batch's part of a cluster has no move, and is not called fused on its own evidence."""
_SHARES = ["foreign_before", "foreign_after"]


@dataclass(frozen=True, repr=False)
class Damage:
    """What :func:`damage` found. ``n_sampled`` counts the cells of its sample, and genes are joined by commas."""

    clusters: pd.DataFrame
    """A row for each cluster of the uncorrected cells: ``n_sampled``, its ``markers``, and the share of its cells'
    neighbours that are of another kind, in an uncorrected PCA (``foreign_before``) and in the embedding
    (``foreign_after``). If it is ``fused``, then ``fused_with`` is the cluster that it gained most neighbours from, and
    ``higher`` and ``lower`` are its genes against that one's. If only some batches' cells were fused, the shares of
    the whole cluster may rise little, and `moves` has theirs."""
    batches: pd.DataFrame
    """A row for each batch: ``n_cells``, ``n_sampled``, the share of a cell's neighbours in the batch's own PCA that
    the embedding keeps (``neighbors_kept``) and that an uncorrected PCA of all batches keeps (``kept_by_pca``), the two
    foreign shares, and ``n_unmatched``, its cells with no counterpart."""
    moves: pd.DataFrame
    """A row for each ``batch`` in each ``cluster``: ``n_sampled``, how far those cells ``moved`` beyond their batch, in
    radii of a cluster, their two foreign shares, whether they were ``fused``, and the share that is ``unmatched``."""
    unmatched: pd.DataFrame
    """A row for each ``cluster`` with five or more sampled cells that have no counterpart: ``n_sampled``, their
    ``share`` of the cluster, the ``batches`` that hold them, and their ``markers`` against cells that have one."""
    cells: pd.DataFrame
    """A row for each sampled cell: its ``batch``, its ``cluster`` and its two foreign shares."""
    limit: float
    """The rise in the foreign share, of a cluster and of its kind, above which it is fused. It is 0.2, or 0.05 if the
    embedding is worse than the PCA in the mean over all kinds. A rise of 0.2 beyond chance counts in a cluster alone,
    or in one batch."""

    @property
    def fused(self) -> pd.DataFrame:
        """The rows of `clusters` that were fused, the worst first."""
        rows = self.clusters[self.clusters["fused"]].drop(columns="fused")
        return rows.iloc[np.argsort(rows["foreign_before"] - rows["foreign_after"], kind="stable")]

    def __repr__(self) -> str:
        text = f"Damage: {len(self.fused) or 'none'} of {len(self.clusters)} clusters fused"
        if (unmatched := self.batches["n_unmatched"]).notna().any():
            text += f"; {unmatched.sum():,} of {self.batches['n_cells'].sum():,} cells have no counterpart"
        return f"{text}. See .fused, .clusters, .batches, .moves, .unmatched and .cells."


def damage(
    adata: AnnData,
    batch_key: str | Sequence[str] | None = None,
    confounder_keys: str | Sequence[str] | None = None,
    *,
    before: Any = None,
    after: Any = None,
    key: str | None = None,
    max_cells: int | None = 10_000,
) -> Damage:
    """Find the kinds of cells that a stored embedding has fused, without labels and without fitting it again.

    It clusters the uncorrected cells, and asks which clusters differ by more than a batch effect explains. A cluster is
    fused if the embedding gives its cells, or those of one batch, clearly more neighbours from those than an
    uncorrected PCA does.
    After :func:`condo_sc.pp.integrate` it needs no argument but `adata`. Nothing is written, and nothing is random.

    Parameters
    ----------
    adata
        Log-normalised cells by genes, with an embedding in ``obsm``.
    batch_key
        The ``obs`` column of batches, or several; by default those of the recorded integration.
    confounder_keys
        Conditions or time points, whose differences are no batch effect; by default those that the integration kept.
    before
        The uncorrected values, as for :func:`evaluate`; by default what the integration read, or else ``X``. Of genes,
        it reads those that were embedded, or else those in ``var["highly_variable"]``. An embedding gives no markers.
    after
        Any method's embedding, as in ``"obsm.X_pca_harmony"``; by default the recorded one.
    key
        Instead of `after`: which record to check, where there are several.
    max_cells
        Check a sample of about this size, in which the largest batches are thinned first. None takes all. A type needs
        some ten cells in the sample to be seen.

    Returns
    -------
    Damage
        Tables of the clusters, the batches and the cells. Only an embedding from :func:`~condo_sc.pp.integrate` has
        cells with no counterpart; for any other those values are missing.

    Examples
    --------
    >>> import condo_sc as cs
    >>> adata = cs.datasets.simulate()
    >>> cs.pp.integrate(adata, "batch")
    >>> len(cs.metrics.damage(adata).fused)
    0
    """
    check_anndata(adata)
    if after is None and key is None:
        key = _only_embedding(adata)
    joined = None if batch_key is None else JOINED.join(map(str, dict.fromkeys(as_list(batch_key))))
    pair = find_pair(adata, joined, [], before, after, key)
    if pair.after is None or not pair.after.slot.embedding:
        raise ValueError(
            "damage checks an embedding, so name one, as in after='obsm.X_pca_harmony'. For corrected genes, call "
            "cs.metrics.evaluate, or name their principal components here."
        )
    if confounder_keys is None:
        return find_damage(pair, max_cells)
    keys, known = as_list(confounder_keys), pair.batches.codes >= 0
    if keys and pd.Series(pair.batches.codes[known]).groupby(read_conditions(pair, keys)[known]).nunique().max() < 2:
        raise ValueError(
            f"No level of {listing(keys)} has two batches, so nothing shows what a batch effect is. Name a coarser "
            "column in confounder_keys, or none."
        )
    return find_damage(pair, max_cells, keys)


@serial_blas()
def find_damage(pair: Pair, max_cells: int | None, conditions: Sequence[str] | None = None) -> Damage:
    if conditions is None:
        kept = pair.correction._notes.kept if pair.correction else ()
        conditions = [name for name in kept if name in pair.adata.obs.columns]
    sample = read_embedded(pair, conditions, max_cells)
    clusters, differ = find_kinds(sample.components, sample.batch, sample.condition, sample.points)
    plain = _principal(sample.values)
    neighbours = [clusters.code[nearest(points)] for points in (plain, sample.points)]
    names = np.array(pair.batches.labels, object)[sample.batch_codes]
    unmatched = unmatched_cells(pair)
    cells = pd.DataFrame({"batch": names[sample.batch], "cluster": clusters.code})
    for name, near in zip(_SHARES, neighbours, strict=True):
        cells[name] = differ[clusters.code[:, None], near].mean(axis=1)
    cells["unmatched"] = np.nan if unmatched is None else unmatched[sample.index].astype(float)

    batches = _batches(pair, sample, plain, cells, unmatched)
    genes = _Genes.of(sample, clusters, cells["unmatched"].to_numpy() == 1)
    lost = np.zeros(clusters.counts.shape)
    np.add.at(lost, (clusters.code, sample.batch), cells["foreign_after"] - cells["foreign_before"])
    whole, limit = _fused(clusters.counts.sum(axis=1), lost.sum(axis=1), differ)
    parts = _fused_parts(clusters.counts, lost, differ)
    counted = whole[clusters.code] | parts[clusters.code, sample.batch]
    gained = differ * (_links(clusters, neighbours[1], counted) - _links(clusters, neighbours[0], counted))
    table = _clusters(cells, genes, whole | parts.any(axis=1), gained.argmax(axis=1))
    moves = _moves(sample, clusters, cells, whole, parts, limit, batches.index)
    listed = cells.drop(columns="unmatched").set_axis(pair.adata.obs_names[sample.index])
    return Damage(table, batches, moves, _unmatched(cells, genes), listed.iloc[np.argsort(sample.index)], limit)


def _only_embedding(adata: AnnData) -> str:
    found = [name for name, entry in records(adata).items() if Slot.parse(entry["output"], "after").embedding]
    if len(found) > 1:
        raise KeyError(f"Several embeddings are recorded. Choose one of {listing(found)} with key.")
    if not found:
        raise ValueError(
            "No integration is recorded. Name the batches and the embedding, as in damage(adata, 'batch', "
            f"after='obsm.X_pca_harmony'). The embeddings here are {listing(adata.obsm.keys())}."
        )
    return found[0]


def _principal(values: np.ndarray) -> np.ndarray:
    """The cells on their leading principal axes. Cells that are all alike have one, of zeros."""
    centred = values - values.mean(axis=0)
    if not centred.any():
        return np.zeros((len(values), 1))
    return centred @ leading_axes(centred, N_COMPONENTS).astype(values.dtype)


def _links(clusters: Clusters, near: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """(clusters, clusters) how many neighbours the `counted` cells of one have in another."""
    n = len(clusters.counts)
    return np.bincount((clusters.code[:, None] * n + near)[counted].ravel(), minlength=n * n).reshape(n, n)


def _fused(sizes: np.ndarray, lost: np.ndarray, differ: np.ndarray) -> tuple[np.ndarray, float]:
    """Which clusters are fused as a whole, and by what limit. `lost` sums their cells' rises in the foreign share.

    A cluster's kind is all those that do not differ from it, and each kind counts once in the mean.
    """
    kind_sizes = np.maximum(~differ @ sizes, _WHOLE_KIND)
    limit = _CARRYING if np.average(lost / sizes, weights=sizes / kind_sizes) > _IN_THE_MEAN else _ALONE
    with_kind = np.minimum(lost / sizes, ~differ @ lost / kind_sizes) > limit
    return (with_kind | (lost / sizes > _plain_rise(sizes, len(sizes)))) & (sizes >= N_NEIGHBORS), limit


def _fused_parts(counts: np.ndarray, lost: np.ndarray, differ: np.ndarray) -> np.ndarray:
    """(clusters, batches) which batches' cells are fused, whatever became of their kind in the other batches.

    A batch's few cells of a kind may be spread over many clusters, so they are also taken together.
    """
    n_parts, kind_counts = int(np.count_nonzero(counts)), ~differ @ counts
    rise, kind_rise = lost / np.maximum(counts, 1), ~differ @ lost / np.maximum(kind_counts, 1)
    return (rise > _plain_rise(counts, n_parts)) | (np.minimum(rise, kind_rise) > _plain_rise(kind_counts, n_parts))


def _plain_rise(sizes: np.ndarray, n_groups: int) -> np.ndarray:
    """The rise that counts alone in groups of these sizes, with an allowance for picking the worst of `n_groups`.

    By Hoeffding's bound, chance adds that much to a mean of independent shares in at most one group of so many.
    """
    allowance = np.sqrt(np.log(n_groups) / (2 * np.maximum(sizes, 1)))
    return np.where(sizes >= FEWEST_OF_A_BATCH, _ALONE + allowance, np.inf)


@dataclass(frozen=True)
class _Genes:
    """Markers of the values less their batch's shift, in groups of a cluster and of having no counterpart."""

    markers: Markers | None
    cluster: np.ndarray
    unmatched: np.ndarray

    @classmethod
    def of(cls, sample: Embedded, clusters: Clusters, unmatched: np.ndarray) -> "_Genes":
        keys, groups = np.unique(2 * clusters.code + unmatched, return_inverse=True)
        markers = None
        if sample.genes is not None:
            values = sample.values - clusters.shifts(sample.values).astype(np.float32)[sample.batch]
            markers = Markers.of(values, sample.genes, groups)
        return cls(markers, keys // 2, keys % 2 == 1)

    def higher(self, these: np.ndarray, those: np.ndarray) -> str:
        return "" if self.markers is None else self.markers.higher(these, those)


def _clusters(cells: pd.DataFrame, genes: _Genes, fused: np.ndarray, partners: np.ndarray) -> pd.DataFrame:
    groups = cells.groupby("cluster")
    table = groups.size().to_frame("n_sampled")
    table["markers"] = [genes.higher(genes.cluster == one, genes.cluster != one) for one in table.index]
    table[_SHARES] = groups[_SHARES].mean()
    table["fused"] = fused
    table["fused_with"] = pd.Series(partners, dtype="Int64").where(table["fused"])
    table[["higher", "lower"]] = ""
    for one, other in table["fused_with"].dropna().items():
        own, partner = genes.cluster == one, genes.cluster == other
        table.loc[one, ["higher", "lower"]] = [genes.higher(own, partner), genes.higher(partner, own)]
    return table


def _batches(
    pair: Pair, sample: Embedded, plain: np.ndarray, cells: pd.DataFrame, unmatched: np.ndarray | None
) -> pd.DataFrame:
    codes, rows = pair.batches.codes + 1, []
    sizes, lone = np.bincount(codes), None if unmatched is None else np.bincount(codes, unmatched)
    for code, own in zip(sample.batch_codes + 1, members(sample.batch).values(), strict=True):
        kept = [np.nan, np.nan]
        if len(own) > 2:
            alone = _principal(sample.values[own])
            kept = [same_neighbors(alone, points[own]).mean() for points in (sample.points, plain)]
        shares = cells[_SHARES].iloc[own].mean()
        rows.append((sizes[code], len(own), *kept, *shares, None if lone is None else int(lone[code])))
    names = pd.Index([pair.batches.labels[code] for code in sample.batch_codes], name="batch")
    columns = ["n_cells", "n_sampled", "neighbors_kept", "kept_by_pca", *_SHARES, "n_unmatched"]
    return pd.DataFrame(rows, names, columns).astype({"n_unmatched": "Int64"}).iloc[np.argsort(sample.batch_codes)]


def _moves(
    sample: Embedded,
    clusters: Clusters,
    cells: pd.DataFrame,
    whole: np.ndarray,
    parts: np.ndarray,
    limit: float,
    batches: pd.Index,
) -> pd.DataFrame:
    groups = cells.groupby(clusters.piece)
    table = groups[["batch", "cluster"]].first().assign(n_sampled=groups.size())
    enough = table["n_sampled"] >= FEWEST_OF_A_BATCH
    table["moved"] = pd.Series(_distances_moved(sample, clusters)).where(enough)
    table[_SHARES] = groups[_SHARES].mean()
    rose = table["foreign_after"] - table["foreign_before"] > limit
    table["fused"] = (enough & rose & whole[table["cluster"]]) | parts[clusters.counts > 0]
    table["unmatched"] = groups["unmatched"].mean()
    return table.iloc[np.lexsort((table["cluster"], batches.get_indexer(table["batch"])))].reset_index(drop=True)


def _distances_moved(sample: Embedded, clusters: Clusters) -> np.ndarray:
    """(pieces,) what is left of the embedding after one linear map of the uncorrected cells, and a shift a batch.

    The map is learned within clusters. Learned across them, it would take up the move of a type that one batch holds.
    """
    piece, points = clusters.piece, sample.points
    before = sample.components.points.astype(float)
    before /= np.sqrt(np.square(before - means_by(piece, before)[piece]).mean()) or 1
    moved = points - before @ slopes_within(piece, before, points, np.ones(len(piece)))
    # A batch's shift is the median of the cells that other batches have too, so one far move does not spread to all.
    shared = 1 - clusters.counts / (clusters.counts.sum(axis=1, keepdims=True) + 1)
    for batch, own in members(sample.batch).items():
        weights = shared[clusters.code[own], batch]
        moved[own] -= np.quantile(moved[own], 0.5, axis=0, weights=weights, method="inverted_cdf")
    radius = np.sqrt(np.square(points - means_by(piece, points)[piece]).sum() / max(len(piece) - piece.max() - 1, 1))
    return np.linalg.norm(means_by(piece, moved), axis=1) / (radius or np.nan)


def _unmatched(cells: pd.DataFrame, genes: _Genes) -> pd.DataFrame:
    sizes, rows = cells["cluster"].value_counts(), []
    # Where no cell has a counterpart, the other clusters stand in.
    for cluster, own in cells[cells["unmatched"] == 1].groupby("cluster"):
        if len(own) >= FEWEST_OF_A_BATCH:
            these = genes.unmatched & (genes.cluster == cluster)
            holders = own["batch"].value_counts()
            # The fewest batches that hold nine tenths of them.
            main = holders.index[holders.cumsum() - holders < 0.9 * len(own)]
            markers = genes.higher(these, ~these if genes.unmatched.all() else ~genes.unmatched)
            rows.append((cluster, len(own), len(own) / sizes[cluster], ", ".join(main), markers))
    table = pd.DataFrame(rows, columns=["cluster", "n_sampled", "share", "batches", "markers"])
    return table.sort_values("n_sampled", ascending=False, kind="stable", ignore_index=True)
