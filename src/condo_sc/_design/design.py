"""The design: which cells teach the correction, where they are compared, and how each batch reaches the target."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from .._utils.messages import either, listing, option
from .coverage import cover_strata
from .labels import Labels, as_list
from .layout import Layout
from .prior import prior_weights
from .strata import Strata, combine, stratify

MAX_TABLE_ENTRIES = 10**9
MAX_SMOOTHED_STRATA = 20_000
MAX_SMOOTHED_LEVELS = 2_000
MAX_CONTINUOUS = 32
# With fewer cells than this in shared combinations of categories, their effects are taken to add up.
_FEW_MATCHES = 20
# Smoothing gives distant cells a fraction of a match, which is no overlap.
_FEWEST_MATCHES = 0.45


@dataclass(frozen=True)
class Design:
    """Batch 0 is the target, and the others are the sources."""

    batches: tuple[str, ...]
    cell_batch: np.ndarray
    """(cells,) -1 for cells of other batches, or of none."""
    cell_stratum: np.ndarray
    """(cells,) -1 for cells that are left out of the fit."""
    confounders: pd.DataFrame
    """(cells, confounders) as given."""
    strata: Strata
    sizes: np.ndarray
    """(batches, strata) numbers of cells in the fit."""
    cover: np.ndarray
    """(batches, strata) the same, smoothed over similar strata."""
    support: np.ndarray
    """(batches, strata) where a batch's conditional distribution is estimated."""
    additive: bool
    """Whether the effects of several categorical confounders are taken to add up."""
    prior: str

    @cached_property
    def rounds(self) -> list[np.ndarray]:
        """The sources in the order in which they join the target, best matched first; unlinked ones never do."""
        pool, waiting, rounds = self.cover[0].copy(), np.arange(1, len(self.batches)), []
        while len(waiting):
            matched = np.minimum(self.cover[waiting], pool).sum(axis=1)
            share = matched * (matched > _FEWEST_MATCHES) / self.cover[waiting].sum(axis=1)
            if not share.any():
                break
            joins = share >= 0.49 * share.max()
            rounds.append(waiting[joins])
            pool += self.cover[waiting[joins]].sum(axis=0)
            waiting = waiting[~joins]
        return rounds

    @cached_property
    def coverage(self) -> np.ndarray:
        """(batches,) the share of all cells that find several of their own kind in each."""
        return (self.cover / (self.cover + 2)) @ self.sizes.sum(axis=0) / self.sizes.sum()

    def first_of(self, tied: np.ndarray) -> int:
        """One of some equally good batches. The cells' names choose, since the batches' names and order must not."""
        if len(tied) == 1:
            return int(tied[0])
        return int(min(tied, key=lambda batch: self.confounders.index[self.cell_batch == batch].min()))

    def reordered(self, order: np.ndarray) -> "Design":
        """The design whose batch i is batch ``order[i]`` of this one."""
        return replace(
            self,
            batches=tuple(self.batches[batch] for batch in order),
            cell_batch=np.append(np.argsort(order), -1)[self.cell_batch],
            sizes=self.sizes[order],
            cover=self.cover[order],
            support=self.support[order],
        )

    def others(self, batch: int) -> np.ndarray:
        """The batches to compare this one with: all others, except those that reach the target only through it."""
        others = np.delete(np.arange(len(self.batches)), batch)
        if batch == 0 or len(self.rounds) < 2:
            return others
        from scipy.sparse.csgraph import connected_components

        component = connected_components(self._touching[np.ix_(others, others)], directed=False)[1]
        return others[component == component[0]]

    @cached_property
    def _touching(self) -> csr_array:
        covered = csr_array(self.cover > 0)
        return covered @ covered.T

    def weights(self, batch: int, reference: np.ndarray) -> np.ndarray:
        """(strata,) the prior for comparing a batch with some others; zero where a side has no estimate."""
        both = self.support[batch] & self.support[reference].any(axis=0)
        return prior_weights(self.prior, self.cover[batch] * both, self.cover[reference].sum(axis=0) * both)


def build_design(
    batches: Labels,
    confounders: pd.DataFrame,
    source: object,
    target: object,
    layout: Layout,
    *,
    fit_on: np.ndarray | None = None,
    n_features: int = 1,
) -> Design:
    """Lay out the comparison. Whether it can be made is for :func:`.overlap.check_overlap` to say."""
    if len(batches.labels) < 2 and batches.key:
        raise ValueError(
            f"Correction needs two batches or more, but {batches.key!r} has {listing(batches.labels)}. For drift "
            f"within one batch, {either('pass batch_key=None', 'leave out --batch-key')}, and name its cause in "
            f"{option('remove')}."
        )
    if layout.kernel is not None and not confounders.shape[1]:
        raise ValueError(f"{option('kernel')} compares confounder values, but there are none. Name a confounder.")
    everyone = range(len(batches.labels))
    sources = None if source is None else list(dict.fromkeys(batches.find(s, "source") for s in as_list(source)))
    if sources == []:
        raise ValueError("source is empty. Name a batch, or pass None for every batch but the target.")
    usable = confounders.notna().all(axis=1).to_numpy() & (True if fit_on is None else fit_on)

    def lay_out(order: list[int]) -> Design:
        labels = tuple(batches.labels[batch] for batch in order)
        return _lay_out(labels, batches.positions(labels), confounders, usable, layout, n_features)

    if target is not None:
        reference = batches.find(target, "target")
    elif candidates := [batch for batch in everyone if batch not in (sources or [])]:
        labelled = [batch for batch in candidates if usable[batches.codes == batch].any()] or candidates
        reference = labelled[_best_covering(lay_out(labelled + (sources or [])), len(labelled))]
    else:
        raise ValueError(f"{option('source')} names every batch, which leaves none to be the target. Leave one out.")
    if sources and reference in sources:
        raise ValueError(
            f"Batch {batches.labels[reference]!r} is both source and target. The source is the batch that changes "
            "and the target is the reference, so name different ones."
        )
    return lay_out([reference, *(sources or [batch for batch in everyone if batch != reference])])


def design_by_label(sources: Labels, labels: Labels, target: str, target_sizes: np.ndarray) -> Design:
    """The design for a target whose cells are not at hand: it has `target_sizes` of each of the first `labels`."""
    cell_batch = np.where(sources.codes >= 0, sources.codes + 1, -1)
    sizes, known = np.zeros((len(sources.labels) + 1, len(labels.labels))), (cell_batch >= 0) & (labels.codes >= 0)
    np.add.at(sizes, (cell_batch[known], labels.codes[known]), 1)
    sizes[0, : len(target_sizes)] = target_sizes
    held = np.flatnonzero(sizes.any(axis=0))
    labels, sizes, level = labels.among(labels.labels[i] for i in held), sizes[:, held], np.arange(len(held))
    strata = Strata(pd.DataFrame({labels.key: labels.labels}), (), level[:, None], level, np.empty((len(level), 0)))
    cells = cell_batch, np.where(known, labels.codes, -1), pd.DataFrame({labels.key: labels.as_categorical()})
    return Design((target, *sources.labels), *cells, strata, sizes, sizes, sizes > 0, False, Layout().prior)


def _best_covering(design: Design, n_candidates: int) -> int:
    """The candidate in which most cells find several of their own kind."""
    score = design.coverage[:n_candidates]
    return design.first_of(np.flatnonzero(score >= score.max() * (1 - 1e-12)))


def _lay_out(
    labels: tuple[str, ...],
    cell_batch: np.ndarray,
    confounders: pd.DataFrame,
    usable: np.ndarray,
    layout: Layout,
    n_features: int,
) -> Design:
    cells = np.flatnonzero(usable & (cell_batch >= 0))
    if len(unseen := np.setdiff1d(np.arange(len(labels)), cell_batch[cells])):
        raise ValueError(
            f"There is nothing to learn from in batch {listing(labels[batch] for batch in unseen)}: every cell lacks "
            f"a confounder ({listing(confounders)}) or is left out by {option('fit_on')}. Label some of its cells, or "
            f"leave the batch out by naming the others in {option('source')}."
        )
    strata, stratum = stratify(confounders.iloc[cells], cell_batch[cells], layout)
    cell_stratum = np.full(len(cell_batch), -1)
    cell_stratum[cells] = stratum
    cells = cells[stratum >= 0]
    _check_size(strata, len(cells), combine([cell_batch[cells], cell_stratum[cells]], len(cells)).max() + 1, n_features)
    flat = cell_batch[cells] * len(strata) + cell_stratum[cells]
    sizes = np.bincount(flat, minlength=len(labels) * len(strata)).reshape(len(labels), -1).astype(float)

    additive = strata.codes.shape[1] > 1 and (layout.needs.additive or _combinations_are_scarce(strata, sizes))
    if additive or strata.gram is not None or (strata.position.size and layout.needs.smooths):
        _check_smoothable(strata, len(cells))
        cover, known = cover_strata(
            strata, sizes, additive=additive, by_level=strata.gram is None or layout.needs.additive
        )
        support = cover > 0 if layout.prior == "product" else known
    else:
        cover, support = sizes, sizes > 0
    return Design(labels, cell_batch, cell_stratum, confounders, strata, sizes, cover, support, additive, layout.prior)


def _combinations_are_scarce(strata: Strata, sizes: np.ndarray) -> bool:
    """Whether some batch has few cells, and under half of its own, in combinations that another batch has."""
    if strata.gram is not None or strata.level.max() >= MAX_SMOOTHED_LEVELS:
        return False
    by_level = np.array([np.bincount(strata.level, row) for row in sizes])
    matched = np.minimum(by_level, by_level.sum(axis=0) - by_level).sum(axis=1)
    return bool((matched < np.minimum(_FEW_MATCHES, sizes.sum(axis=1).min() / 2)).any())


def _check_size(strata: Strata, n_cells: int, n_groups: int, n_features: int) -> None:
    if len(strata.continuous) > MAX_CONTINUOUS:
        raise ValueError(
            f"There are {len(strata.continuous)} continuous confounders, and the limit is {MAX_CONTINUOUS}. "
            "Keep those that matter, or their leading principal components."
        )
    if n_groups * n_features > MAX_TABLE_ENTRIES:
        raise ValueError(
            f"The cells fall into {n_groups:,} combinations of batch and confounder, which with {n_features:,} genes "
            f"is past the limit of {MAX_TABLE_ENTRIES:,} table entries. {advise_on_size(strata, n_cells)}"
        )


def _check_smoothable(strata: Strata, n_cells: int) -> None:
    if len(strata) > MAX_SMOOTHED_STRATA or (strata.gram is None and strata.level.max() >= MAX_SMOOTHED_LEVELS):
        raise ValueError(
            f"A model that smooths between strata takes up to {MAX_SMOOTHED_STRATA:,} of them, in up to "
            f"{MAX_SMOOTHED_LEVELS:,} combinations of categories; here are {len(strata):,} in "
            f"{strata.level.max() + 1:,}. {describe_finest(strata, n_cells)}"
        )


def describe_finest(strata: Strata, n_cells: float) -> str:
    """Advice that names the categorical confounder with the most levels."""
    names = [name for name in strata.values if name not in strata.continuous]
    if not names:
        return "Use fewer confounders or batches."
    levels = [len(np.unique(column)) for column in strata.codes.T]
    finest = f"Confounder {names[int(np.argmax(levels))]!r} has {max(levels):,} levels"
    if max(levels) > n_cells / 4:
        return f"{finest}: if it identifies cells, as a barcode does, use a coarser one such as the cell type."
    return f"{finest}, and a coarser one would help."


def advise_on_size(strata: Strata, n_cells: float) -> str:
    return (
        f"{describe_finest(strata, n_cells)} The table also shrinks with fewer genes in {option('genes')}, or fewer "
        f"batches at a time in {option('source')}."
    )
