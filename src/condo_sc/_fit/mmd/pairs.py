"""The pairs of cells over which the expectations of equation 18 are taken.

They are drawn once, so the loss is a fixed smooth function that a deterministic solver can finish.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..._design.design import Design
from ..._models import Family
from ..._models.samplers import Donors, leading_components
from ..._utils.messages import listing, option
from ..linking import link

_CELLS, _CELLS_PER_BATCH = 16_384, (256, 4096)
_ANCHORS = 512
_PAIRS, _FEW_PAIRS = 2**14, 30
# Up to this many possible pairs are listed, in case few enough have weight to be used one and all.
_LISTED = 2**19


class Pairs(NamedTuple):
    """Positions among the cells that were read, and weights that sum to one or less."""

    first: np.ndarray
    second: np.ndarray
    weight: np.ndarray


class Link(NamedTuple):
    """How one source is compared with the batches that come before it."""

    batch: int
    across: Pairs
    """A cell of the source, and one of the reference at the same confounder value."""
    within: Pairs
    """Two different cells of the source at the same confounder value."""
    noise: float
    """Sampling variance of a difference between the two sides' means, over the variance of one cell."""


def choose_cells(design: Design, seed: int) -> np.ndarray:
    """The cells to read, ascending. A large batch gives cells of each stratum in proportion to its weight."""
    rng, chosen = np.random.default_rng(seed), []
    order, start = rng.random(len(design.cell_batch)), rng.random(len(design.strata))
    quota = int(np.clip(_CELLS // len(design.batches), *_CELLS_PER_BATCH))
    fitted = design.cell_stratum >= 0
    for batch in range(len(design.batches)):
        cells = np.flatnonzero(fitted & (design.cell_batch == batch))
        cells = cells[np.lexsort((order[cells], design.cell_stratum[cells]))]
        stratum = design.cell_stratum[cells]
        weight = design.weights(batch, design.others(batch))
        # The even share keeps the rare strata through which other batches may be linked.
        share = weight + 0.2 * (weight > 0) / np.count_nonzero(weight) + 1e-12
        turn = (np.arange(len(cells)) - np.searchsorted(stratum, stratum) + start[stratum]) / share[stratum]
        chosen.append(cells[np.argsort(turn)[:quota]])
    return np.sort(np.concatenate(chosen))


def plan_links(
    design: Design, family: Family, cells: np.ndarray, read: Callable[[int], np.ndarray], seed: int
) -> dict[int, Link]:
    """Each source's link. `read` gives some features of a batch's chosen cells, to tune the sampler on."""
    members = [np.flatnonzero(design.cell_batch[cells] == batch) for batch in range(len(design.batches))]
    smooth = design.strata.position.size and design.strata.gram is None
    samples = [
        Donors(design.cell_stratum[cells[own]], leading_components(read(batch)) if smooth else np.empty((len(own), 0)))
        for batch, own in enumerate(members)
    ]
    samplers = family.build(design.strata, samples, seed)

    def pair_up(batch: int, reference: np.ndarray) -> Link:
        rng = np.random.default_rng(seed)  # The same for every batch, whose order must not matter.
        prior = design.weights(batch, reference)
        if np.count_nonzero(prior) > _ANCHORS:
            prior = np.bincount(_draw(prior, _ANCHORS, rng), minlength=len(prior)).astype(float)
        at = np.flatnonzero(prior)
        cover = np.where(design.support[:, at], design.cover[:, at] + 1e-9, 0)
        theirs = np.concatenate([members[other] for other in reference])
        source = _normalised(samplers[batch](at))
        target = _normalised(np.hstack([_normalised(samplers[k](at)) * cover[k, :, None] for k in reference]))
        if not (shared := source.any(axis=1) & target.any(axis=1)).any():
            raise ValueError(
                f"MMD compares cells that agree in all of {listing(design.confounders)}, and batch "
                f"{design.batches[batch]!r} has none in common with the reference. Use "
                f"{option('divergence', 'reverse-kl')}, whose linear model adds up the confounders' "
                "effects, or fewer confounders."
            )
        prior = prior[at[shared]] / prior[at[shared]].sum()
        source, target = source[shared], target[shared][:, np.argsort(theirs)]
        pair = _listed(source, target, prior) or _drawn(source, target, prior, rng)
        across, within = (
            Pairs(members[batch][pairs.first], others[pairs.second], _completed(pairs.weight))
            for pairs, others in zip(pair, (np.sort(theirs), members[batch]), strict=True)
        )
        return Link(batch, across, within, np.sum((prior @ source) ** 2) + np.sum((prior @ target) ** 2))

    return link(design, pair_up)


def _normalised(weights: np.ndarray) -> np.ndarray:
    return weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-300)


def _completed(weight: np.ndarray) -> np.ndarray:
    """A lone cell has no partner, which would favour collapse. Other pairs stand in, as far as there are enough."""
    return weight / (weight.sum() + (1 - weight.sum()) * _FEW_PAIRS / (_FEW_PAIRS + len(weight)))


def _listed(source: np.ndarray, target: np.ndarray, prior: np.ndarray) -> tuple[Pairs, Pairs] | None:
    """The exact expectations, from (anchors, cells) weights, if that takes few pairs."""
    if source.shape[1] * max(source.shape[1], target.shape[1]) > _LISTED:
        return None
    across = source.T * prior @ target
    different = 1 - (source**2).sum(axis=1)
    within = 2 * np.triu(source.T * (prior / np.maximum(different, 1e-9)) @ source, 1)
    if np.count_nonzero(across) + np.count_nonzero(within) > 2 * _PAIRS:
        return None
    (i, j), (k, m) = np.nonzero(across), np.nonzero(within)
    return Pairs(i, j, across[i, j]), Pairs(k, m, within[k, m])


def _drawn(source: np.ndarray, target: np.ndarray, prior: np.ndarray, rng: np.random.Generator) -> tuple[Pairs, Pairs]:
    """Each cell is drawn as often as its weight says, give or take one; only who meets whom is left to chance."""
    across, within = [], []
    for own, theirs, weight in zip(source, target, prior, strict=True):
        n_pairs = int(weight * _PAIRS) + 2
        first = _draw(own, n_pairs, rng)
        second, partner = rng.permutation(_draw(theirs, n_pairs, rng)), rng.permutation(first)
        across.append((first, second, np.full(n_pairs, weight / n_pairs)))
        apart = first != partner
        within.append((first[apart], partner[apart], np.full(apart.sum(), weight / max(apart.sum(), 1))))
    return Pairs(*map(np.concatenate, zip(*across, strict=True))), Pairs(
        *map(np.concatenate, zip(*within, strict=True))
    )


def _draw(weights: np.ndarray, n_draws: int, rng: np.random.Generator) -> np.ndarray:
    """Systematic sampling."""
    edges = np.cumsum(weights)
    return np.searchsorted(edges, (np.arange(n_draws) + rng.uniform(1e-6, 1 - 1e-6)) / n_draws * edges[-1])
