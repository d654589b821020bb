"""Selecting genes, and matching them by name to those of something that was learned earlier."""

from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from .._design.labels import as_list, find_genes
from .._utils.messages import listing, option, warn
from .columns import as_mask, column
from .reader import Input
from .slots import RAW, X

MARKED = "highly_variable"
# With fewer names in common than this share of the shorter list, the two lists are taken to be of different kinds.
_FEWEST_MATCHES = 0.2


def select_genes(source: Input, genes: Any) -> np.ndarray:
    """The features that a user's `genes` names, as a mask."""
    names = source.genes
    if genes is None:
        return np.ones(len(names), bool)
    if source.slot.embedding:
        raise ValueError(f"{option('genes')} selects among genes, but an embedding is being read. Leave it out.")
    if isinstance(genes, str) and (_has_column(source, genes) or genes not in names):
        return as_mask(_column(source, genes), names, "genes", "gene", is_column=True)
    if infer_dtype(wanted := as_list(genes)) != "string":
        return as_mask(genes, names, "genes", "gene", is_column=False)
    if len(unknown := pd.Index(wanted).difference(names, sort=False)):
        raise KeyError(f"genes {listing(unknown, 5)} are not in adata.var_names, which start {listing(names[:3])}.")
    return names.isin(wanted)


def marked_genes(source: Input) -> np.ndarray | None:
    """Those that ``var`` marks as highly variable, as a mask; None if it has no such column."""
    return select_genes(source, MARKED) if not source.slot.embedding and _has_column(source, MARKED) else None


def _has_column(source: Input, name: str) -> bool:
    return name in source.var.columns or name in source.adata.var.columns


def _column(source: Input, name: str) -> pd.Series:
    """Genes are often marked after raw was set aside, and then only in the ``var`` of X."""
    if source.slot == RAW and name in source.adata.var.columns:
        values = column(source.adata, "var", name, "genes").set_axis(X.features(source.adata))
        return values[~values.index.duplicated()].astype(object).reindex(source.genes)
    return column(source.slot.owner(source.adata), "var", name, "genes")


def match_genes(source: Input, known: pd.Index, owner: str, takes_symbols: bool = False) -> np.ndarray:
    """For each `known` gene of a correction, a reference or the like, its column in the new data or -1.

    `takes_symbols` says that the call can match by a column of ``var``.
    """
    names = source.genes
    enough = max(_FEWEST_MATCHES * min(names.nunique(), known.nunique()), 1)
    if (n_shared := len(names.intersection(known))) < enough:
        better = [
            name
            for name in source.var.columns
            if column(source.slot.owner(source.adata), "var", name, "genes").isin(known).sum() >= enough
        ]
        if takes_symbols and better:
            advice = f"Match them by the column of var that has such names, with {option('gene_symbols', better[0])}."
        else:
            advice = "Set var_names to the same kind of identifier, "
            advice += f"which is in var[{better[0]!r}]" if better else "symbols or Ensembl IDs"
            advice += f", or name a column of var that has it in {option('gene_symbols')}." if takes_symbols else "."
        raise ValueError(
            f"Only {n_shared:,} of the data's {len(names):,} genes match the {owner}'s {len(known):,} by name "
            f"({listing(names.difference(known, sort=False), 3)} against "
            f"{listing(known.difference(names, sort=False), 3)}). {advice}"
        )
    return find_genes(known, names)


def warn_of_unmatched(source: Input, known: pd.Index, owner: str, extra_stay: bool = True) -> None:
    missing, extra = known.difference(source.genes, sort=False), source.genes.difference(known, sort=False)
    notes = []
    if len(missing):
        notes.append(f"{len(missing):,} of the {owner}'s genes are missing from the data ({listing(missing, 5)}).")
    if len(extra) and extra_stay:
        notes.append(f"{len(extra):,} extra genes are not in the {owner} and stay as they are ({listing(extra, 5)}).")
    if notes:
        warn(" ".join(notes))


def own_columns(source: Input) -> np.ndarray | None:
    """Where the genes of X are among those that were read, if that is not all of them: raw may have more."""
    if source.slot != RAW or (names := X.features(source.adata)).equals(source.genes):
        return None
    if ((columns := find_genes(names, source.genes)) < 0).any():
        raise ValueError(
            f"raw lacks the genes {listing(names[columns < 0], 5)} of X, so a result from it fits no layer. Work on "
            "adata.raw.to_adata() instead."
        )
    return columns
