"""The part of an integration's page that needs no labels."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from .. import pl
from .._utils.messages import listing
from ..metrics._damage import Damage
from .markup import Html, figure, note, table, tag

_LISTED_MOVES, _NAMED_GENES = 8, 3


def damage_section(damage: Damage) -> Iterator[Html]:
    yield tag("h2", "Damage, seen without labels")
    n_sampled, n_cells = damage.batches[["n_sampled", "n_cells"]].sum()
    yield tag(
        "p",
        f"{f'{n_sampled:,} of the' if n_sampled < n_cells else 'All'} {n_cells:,} cells were cut into "
        f"{len(damage.clusters)} clusters by their uncorrected values. Two clusters are of different kinds if they "
        "differ by more than the parts of one population do, either within a batch or beyond what these batches do to "
        "like cells. The embedding is judged as it is stored, beside a PCA of the uncorrected cells.",
    )
    caption = (
        "A row for each cluster, with its markers. Left: its cells in each batch, and how far they moved beyond the "
        "rest of their batch. Right: its neighbours of another kind."
    )
    yield figure(pl.damage(damage), "Each cluster's cells in each batch, and its neighbours of another kind", caption)
    yield from _fused(damage)
    yield from _batches(damage)
    yield from _moves(damage)
    if damage.batches["n_unmatched"].notna().any():
        yield from _unmatched(damage)


def fusion(damage: Damage, cluster: int) -> str:
    row, parts = damage.clusters.loc[cluster], damage.moves.query(f"fused and cluster == {cluster}")
    text = (
        f"Cluster {_name(damage, cluster)} now mixes with cluster {_name(damage, row['fused_with'])}: its neighbours "
        f"of another kind went from {row['foreign_before']:.0%} to {row['foreign_after']:.0%}"
    )
    if 0 < parts["n_sampled"].sum() < row["n_sampled"] / 2:
        before, after = np.average(parts[["foreign_before", "foreign_after"]], axis=0, weights=parts["n_sampled"])
        text += f", and from {before:.0%} to {after:.0%} in {listing(parts['batch'], 3)}"
    return f"{text}."


def _name(damage: Damage, cluster: int) -> str:
    markers = ", ".join(damage.clusters.loc[cluster, "markers"].split(", ")[:_NAMED_GENES])
    return f"{cluster} ({markers})" if markers else str(cluster)


def _change(row: pd.Series) -> str:
    return f"{row['foreign_before']:.0%} → {row['foreign_after']:.0%}"


def _fused(damage: Damage) -> Iterator[Html]:
    yield tag("h3", "Fused clusters")
    rule = f"gained over {damage.limit:.0%} of its neighbours from other kinds"
    if not len(damage.fused):
        yield tag(
            "p",
            f"No kind of cells {rule}. That is no proof: types of a few cells, close relatives that no batch holds "
            "together, and a batch that slid along a continuum can go unseen.",
        )
        return
    holders = damage.moves[damage.moves["fused"]].sort_values("n_sampled", ascending=False, kind="stable")
    rows = [
        (
            cluster,
            row["fused_with"],
            f"{row['n_sampled']:,}",
            _change(row),
            listing(holders.loc[holders["cluster"] == cluster, "batch"], 3),
            row["higher"],
            row["lower"],
        )
        for cluster, row in damage.fused.iterrows()
    ]
    yield table(["Cluster", "With", "Cells scored", "Of another kind", "In batches", "Higher", "Lower"], rows, range(4))
    yield note(
        f"Each {rule}, as a whole or in the batches named. Read the genes in which it is higher and lower than its "
        "partner. If they mark cell types, the embedding has lost a distinction: label some of those cells and give "
        "label_key, or lower strength. If they are a response that goes with the batch, it was removed with the batch "
        "effect: name the condition in confounder_keys. If they are technical, as stress or mitochondrial genes often "
        "are, all is well."
    )


def _batches(damage: Damage) -> Iterator[Html]:
    yield tag("h3", "Each batch's own neighbourhoods")
    batches, fused = damage.batches, damage.moves[damage.moves["fused"]]
    order = np.argsort((batches["neighbors_kept"] - batches["kept_by_pca"]).to_numpy(), kind="stable")
    has_states = bool(batches["n_unmatched"].notna().any())
    rows = [
        (
            batch,
            f"{row['n_cells']:,.0f}",
            *("n/a" if pd.isna(row[name]) else f"{row[name]:.0%}" for name in ("neighbors_kept", "kept_by_pca")),
            _change(row),
            *([f"{row['n_unmatched']:,.0f}"] if has_states else []),
            ", ".join(map(str, fused.loc[fused["batch"] == batch, "cluster"])),
        )
        for batch, row in batches.iloc[order].iterrows()
    ]
    header = ["Batch", "Cells", "Neighbours kept", "Kept by PCA", "Of another kind", *["No counterpart"] * has_states]
    yield table([*header, "Fused clusters"], rows, range(1, len(header)))
    yield note(
        "Of a cell's ten nearest neighbours in a PCA of its batch alone, the share that the embedding keeps. Much of "
        "their order is noise, so compare it with what an uncorrected PCA of all batches keeps. The batch that falls "
        "furthest below that comes first."
    )


def _moves(damage: Damage) -> Iterator[Html]:
    furthest = damage.moves.dropna(subset="moved").nlargest(_LISTED_MOVES, "moved")
    if not len(furthest):
        return
    yield tag("h3", "Moved furthest")
    rows = [
        (row.batch, row.cluster, f"{row.n_sampled:,}", f"{row.moved:.1f}", damage.clusters.loc[row.cluster, "markers"])
        for row in furthest.itertuples()
    ]
    yield table(["Batch", "Cluster", "Cells scored", "Moved", "Markers"], rows, range(1, 4))
    yield note(
        "How far these cells moved beyond the rest of their batch, in radii of a cluster. A move is no harm in itself, "
        "but the longest are the matches that rest most on the method. Check those by their markers."
    )


def _unmatched(damage: Damage) -> Iterator[Html]:
    yield tag("h3", "Cells with no counterpart")
    if not len(damage.unmatched):
        n_cells = damage.batches["n_unmatched"].sum()
        yield tag("p", f"There are {n_cells:,}, too scattered to have markers." if n_cells else "There are none.")
        return
    rows = [
        (row.cluster, f"{row.n_sampled:,}", f"{row.share:.0%}", row.batches, row.markers)
        for row in damage.unmatched.itertuples()
    ]
    yield table(["Cluster", "Cells scored", "Of the cluster", "Mostly in batches", "Markers"], rows, range(3))
    yield note(
        "These have no state, and moved with the cells next to them in their batch. Their markers are higher than in "
        "the cells that have a counterpart. They may be a type of their own, doublets or damaged cells. If another "
        "batch has cells with the same markers, a match was missed: label some of both."
    )
