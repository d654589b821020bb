"""Genes that a batch never detects: whether that is chance, and which batch the others are then mapped onto."""

from typing import NamedTuple

import numpy as np

from ..._design.design import Design
from ..._stats.shrink import pooled_share
from ..._stats.trend import TINY, Trend
from ..._summary.summary import Summary

# The share of genes that a batch lacks is learned in this many rounds, and is taken to be at least this.
_ROUNDS, _FEWEST_LACKING = 10, 0.01
# A gene is taken to be lacking from these posterior odds.
_ODDS = 3
# A batch's kinds of cell excuse a gene that it lacks if they raise the chance of that above this.
_BY_COMPOSITION = 0.1
# A stratum's mean is pulled towards zero by this many cells, so that one stray value does not make a marker.
_FEW_CELLS = 4


class Presence(NamedTuple):
    """(batches, genes), and the target comes first."""

    measured: np.ndarray
    """Whether the cells in the fit tell of the gene's level. Zeros that chance explains do."""
    silent: np.ndarray
    """Whether the batch has only zeros, where cells of its kinds in other batches show the gene beyond chance."""

    @classmethod
    def of(cls, design: Design, summaries: list[Summary], together: bool) -> "Presence":
        """If the genes are read `together`, a batch's detection of others like it says what chance allows."""
        detected = np.array([one.detected for one in summaries])
        measured, silent = detected > 0, np.zeros(detected.shape, bool)
        if measured.all():
            return cls(measured, silent)
        seen = np.array([one.seen for one in summaries])
        rates, undetected = detected / np.maximum(seen, 1), (detected == 0) & (seen > 0) & detected.any(axis=0)
        trend = Trend.by_rank(highest := rates.max(axis=0))
        for batch, genes in enumerate(map(np.flatnonzero, undetected)):
            if not (len(genes) and pooled_share((detected[batch] > 0).sum())):
                continue
            # The batch's rate as a share of the highest is what like genes have in common.
            share = trend.ratio(rates[batch], highest * (detected[batch] > 0))[genes]
            usual, n_cells = np.minimum(share, 1) * highest[genes], seen[batch, genes]
            chance = _chance(usual, n_cells)
            limit = _limit(chance, (seen[batch] > 0).sum())
            measured[batch, genes] = together & (chance > _FEWEST_LACKING)
            if (unlikely := (chance <= limit) & ~summaries[batch].present[genes]).any():
                alike = usual[unlikely] * _share_in_kind(design, summaries, batch, genes[unlikely])
                silent[batch, genes[unlikely]] = _chance(alike, n_cells[unlikely]) <= max(limit, _BY_COMPOSITION)
        measured[0] &= ~(silent[0] & _most_have(summaries))
        return cls(measured, silent)

    def anchors(self, summaries: list[Summary]) -> np.ndarray:
        """(genes,) the batch that stays as it is: the target or, for a gene that it lacks, the largest that has it."""
        if self.measured[0].all():
            return np.zeros(self.measured.shape[1], np.intp)
        # The values settle a tie, since the batches' names and order must not.
        size = [(-one.sizes.sum(), float(one.moments.mean.sum())) for one in summaries]
        order = np.array([0, *sorted(range(1, len(summaries)), key=size.__getitem__)])
        return order[self.measured[order].argmax(axis=0)]

    def silenced(self, design: Design, summaries: list[Summary]) -> np.ndarray:
        """(sources, genes) what comes down to the target's zero.

        That spares a gene which most batches have, and a marker of cells of which the target knows nothing.
        """
        result = np.array([one.present for one in summaries[1:]]) & self.silent[0] & ~_most_have(summaries)
        for batch, genes in enumerate(map(np.flatnonzero, result), 1):
            one, compared = summaries[batch], design.support[0, design.sizes[batch] > 0]
            means, outside = (
                part.nonzero[:, genes] * part.mean[:, genes] / (np.reshape(sizes, (-1, 1)) + _FEW_CELLS)
                for part, sizes in ((one.moments, one.sizes), (one.outside, one.n_outside))
            )
            elsewhere = np.vstack([means[~compared], outside]).max(axis=0)
            result[batch - 1, genes] = elsewhere <= 2 * means[compared].max(axis=0, initial=0)
        return result


def _most_have(summaries: list[Summary]) -> np.ndarray:
    return np.mean([one.present for one in summaries], axis=0) > 0.5


def _chance(usual: np.ndarray, n_cells: np.ndarray) -> np.ndarray:
    """Of no detection, if like genes have rates from a Beta(1, b) law, and the `usual` one where they are detected.

    That law is so wide that no detection is far likelier than with one rate for all.
    """
    return np.where(usual * n_cells > 1 + 1e-9, (1 - usual) / (usual * (n_cells - 1) + TINY), 1)


def _limit(chance: np.ndarray, n_genes: int) -> float:
    """The chance below which a gene is taken to be lacking. It grows with the share of genes that the batch lacks."""
    share = _FEWEST_LACKING
    for _ in range(_ROUNDS):
        share = max(np.sum(share / (share + (1 - share) * np.maximum(chance, 0))) / n_genes, _FEWEST_LACKING)
    return max(share / (1 - share + TINY) / _ODDS, _FEWEST_LACKING)


def _share_in_kind(design: Design, summaries: list[Summary], batch: int, genes: np.ndarray) -> np.ndarray:
    """The other batches' rate of detection at this batch's composition, over that at their own; at most one."""
    others = design.cover.sum(axis=0) - design.cover[batch]
    weight = design.cover[batch] / design.cover[batch].sum() * others.sum() / np.where(others > 1e-9, others, np.inf)
    detected = np.zeros((len(weight), len(genes)))
    for one, sizes in zip(summaries, design.sizes, strict=True):
        detected[sizes > 0] += one.moments.nonzero[:, genes]
    return np.minimum(weight @ detected / (detected.sum(axis=0) + TINY), 1)
