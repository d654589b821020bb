"""Which cells are scored, with the batch and the level of each."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._anndata.columns import read_confounders
from .._anndata.provenance import inferred
from .._design.design import build_design
from .._design.labels import Labels
from .._design.overlap import level_labels
from .._fit.options import Options
from .._stats.sample import ranks_within, subsample
from .._utils.messages import listing, warn
from ._pair import Pair, lacking_confounders, require_batches

LOW_COVERAGE = 0.5


@dataclass(frozen=True)
class Cells:
    """A sample of the cells. Batch 0 is the target."""

    index: np.ndarray
    """Ascending positions in the AnnData."""
    batch: np.ndarray
    level: np.ndarray
    fold: np.ndarray
    batches: tuple[str, ...]
    levels: np.ndarray
    targets: np.ndarray
    """(batches,) which of them others were mapped onto."""
    keys: tuple[str, ...] | None
    """The columns behind the levels; None if no labels can serve as truth."""
    n_covered: int
    """Cells of the whole data, not of the sample, whose level another batch has too."""

    def __len__(self) -> int:
        return len(self.index)

    @property
    def groups(self) -> np.ndarray:
        """A number for each combination of level and batch."""
        return self.level * len(self.batches) + self.batch

    def __getitem__(self, own: Any) -> "Cells":
        return replace(self, **{name: getattr(self, name)[own] for name in ("index", "batch", "level", "fold")})


def inferred_columns(adata: AnnData, keys: Sequence[str]) -> dict[str, str]:
    """Those of `keys` that hold inferred states, each with the column of labels that were given, or ""."""
    known = inferred(adata)
    return {key: str(known[key]["label_key"]) for key in keys if key in known}


def true_labels(pair: Pair) -> pd.DataFrame | None:
    """The confounders, with given labels in place of inferred states; None if that leaves nothing to compare."""
    keys = list(pair.confounders)
    if not keys and (lacking := lacking_confounders(pair.adata, pair.correction)):
        warn(
            f"These cells lack {listing(lacking)}, which the fit used, so only scores that need no labels are given. "
            "For the others, name labels in confounder_keys."
        )
        return None
    if within := pair.correction and pair.correction.within:
        keys = keys if within == pair.batches.key else [within, *keys]
    if not (guessed := inferred_columns(pair.adata, keys)):
        return read_confounders(pair.adata, keys, pair.batches.key)
    given = [guessed.get(key, key) for key in keys]
    if all(key in pair.adata.obs.columns for key in given) and not inferred_columns(pair.adata, given):
        labels = read_confounders(pair.adata, given, pair.batches.key)
        if len(_labelled(pair.batches, labels)) > 1:
            return labels
    warn(
        f"The states in {listing(guessed)} were inferred from these same values, so scores on them would be circular, "
        "and only those that need no labels are given. For the others, name labels from another source in "
        "confounder_keys."
    )
    return None


def choose_cells(
    pair: Pair, source: Any, target: Any, max_cells: int | None, cv: int | None, rng: np.random.Generator
) -> Cells:
    if cv is not None and (not isinstance(cv, Integral) or cv < 2):
        raise ValueError(f"cv must be a number of folds, 2 or more, not {cv!r}.")
    if not pair.batches.key:
        require_batches(pair.correction, "A score")
    labels, batches, targets = true_labels(pair), pair.parts, []
    table = pair.confounders[[]] if labels is None else labels
    present = _labelled(batches, table)
    if len(batches.labels) < 2:
        raise ValueError(
            f"Scores compare batches, but {batches.key!r} has only {listing(batches.labels)}. Add cells of the target."
        )
    if len(present) < 2:
        raise ValueError(
            f"Only batch {listing(present)} has cells with {listing(table)}, so no two can be compared. Name labels "
            "that several batches have in confounder_keys."
        )
    if pair.correction is not None and batches.key == pair.correction.batch_key and target is None:
        targets = list(dict.fromkeys(pair.correction._references.values()))
        known = list(dict.fromkeys([*targets, *pair.correction.sources]))
        if not set(targets) & set(present):
            warn(f"No cells of the target {listing(targets)} are here, so the scores compare only the other batches.")
        if len(known := [label for label in known if label in present]) > 1:
            target, source = known[0], known[1:] if source is None else source
    elif source is None and (target is None or batches.labels[batches.find(target, "target")] in present):
        batches = batches.among(present)
    design = build_design(batches, table, source, target, Options(model="mixture").layout)
    names, level = level_labels(design)
    level = np.append(level, -1)[design.cell_stratum]
    groups = np.where(level >= 0, level * len(design.batches) + design.cell_batch, -1)
    shared = np.bincount(np.unique(groups[groups >= 0]) // len(design.batches)) > 1
    n_covered = 0 if labels is None else int(shared[level[level >= 0]].sum())
    if labels is not None and n_covered < LOW_COVERAGE * (n_compared := (design.cell_batch >= 0).sum()):
        warn(
            f"The scores speak for {n_covered:,} of the {n_compared:,} cells in these batches. The others lack "
            f"{listing(table)}, or no other batch has their level, so nothing confirms their correction."
        )
    index = subsample(groups, max_cells, rng)
    # Starting each level at its own fold evens the folds out, and keeps the samples of a pair together.
    fold = (ranks_within(groups[index], rng) + level[index]) % (cv or 1)
    is_target = np.isin(design.batches, [design.batches[0], *targets])
    keys = None if labels is None else tuple(labels)
    return Cells(index, design.cell_batch[index], level[index], fold, design.batches, names, is_target, keys, n_covered)


def _labelled(batches: Labels, labels: pd.DataFrame) -> tuple[str, ...]:
    codes = np.unique(batches.codes[labels.notna().all(axis=1).to_numpy()])
    return tuple(batches.labels[code] for code in codes if code >= 0)
