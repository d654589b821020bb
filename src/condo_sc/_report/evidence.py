"""Measuring what a correction did, from one reading of a sample of the cells."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from .._anndata.columns import read_confounders, select_cells
from .._correction.correction import Correction
from .._fit.method import method_of
from .._utils.messages import logger, noting_warnings
from ..metrics._cells import Cells, choose_cells
from ..metrics._damage import Damage, find_damage
from ..metrics._embedded import FEWEST_SAMPLED
from ..metrics._pair import Pair, lacking_confounders
from ..metrics._refit import refitted
from ..metrics._sample import Sample
from ..metrics._tally import Scores, Version, tally
from .chance import Separation, separations

MOST_REFITTED = 100_000
# With fewer, holding one out leaves no variance to estimate.
_FEWEST_TO_SPARE = 3
_FAILED = "the fit could not be repeated without a fold"
_UNSEEN = "the fit did not see these labels, so they can judge the embedding as it is stored"
_ELSEWHERE = "these are not the cells that the correction was learned from, so a new fit would be another correction"


@dataclass(frozen=True)
class Assessment:
    pair: Pair
    cells: Cells
    samples: list[Sample]
    """The values of `cells`, before and after."""
    written: Scores
    """Scores of the values that the correction gave."""
    held_out: Scores | None
    """Scores of cells that each fit left out."""
    why_not: str
    """Why there are none."""
    caveats: list[str]
    """Warnings about the scores."""
    separations: list[Separation]
    """Of each confounder: in the held-out cells, or without those in the uncorrected values."""
    damage: Damage | None
    """Of an integration."""

    @property
    def tallies(self) -> list[Scores]:
        return [self.written, *filter(None, [self.held_out])]

    @property
    def n_folds(self) -> int:
        return len(np.unique(self.cells.fold))

    @property
    def unseen(self) -> bool:
        """Whether the correction was learned from other cells, or without these labels."""
        return self.why_not in (_ELSEWHERE, _UNSEEN)

    @property
    def too_small(self) -> bool:
        """Whether no fit could be made without a fold, and some batch has hardly any cells of a level."""
        fewest = np.unique(self.cells.groups, return_counts=True)[1].min()
        return self.why_not.startswith(_FAILED) and bool(fewest < _FEWEST_TO_SPARE)


def gather(pair: Pair, cv: int | None, max_cells: int | None, rng: int | np.random.Generator | None) -> Assessment:
    assert pair.correction is not None
    generator = np.random.default_rng(rng)
    with noting_warnings() as caveats, _quietly():
        cells = choose_cells(pair, None, None, max_cells, cv, generator)
    before, after = samples = pair.samples(cells.index)
    written = tally([(cells, before, after)], cells)
    held_out, why_not = None, _reason_not_to_refit(pair, pair.correction, cells, cv)
    folds: list[Version] = []
    if not why_not:
        try:
            with _quietly():
                folds = list(refitted(pair, cells, before, True, {}))
        except ValueError as error:
            why_not = f"{_FAILED}. {error}".removesuffix(".")
        else:
            held_out = tally(folds, cells, whole=before)
    found = _against_chance(pair, cells, before, folds, generator)
    damage = None
    if pair.correction._map.EMBEDS:
        with _quietly():
            damage = find_damage(pair, max_cells and max(max_cells, FEWEST_SAMPLED))
    return Assessment(pair, cells, samples, written, held_out, why_not, caveats, found, damage)


def _against_chance(
    pair: Pair, cells: Cells, before: Sample, folds: list[Version], rng: np.random.Generator
) -> list[Separation]:
    """The labels are tested only on values that were made without them."""
    assert pair.correction is not None
    if not cells.keys:
        return []
    labels = read_confounders(pair.adata, cells.keys, pair.batches.key)
    if not folds:
        return separations([(cells, before)], labels, True, rng)
    # Where the map follows the cells' states, each fold's values bear the mark of the other folds' labels.
    by_state = pair.correction._map.EMBEDS or pair.correction.options.get("transform_type") == "local"
    return separations([(own, after) for own, _, after in folds], labels, not by_state, rng)


def _reason_not_to_refit(pair: Pair, correction: Correction, cells: Cells, cv: int | None) -> str:
    fit_on = correction.options.get("fit_on")
    if cv is None:
        return "no fit was repeated"
    if cells.keys is None:
        return "there are no labels to score against"
    if correction._map.EMBEDS and correction.options.get("label_key") not in cells.keys:
        return _UNSEEN
    if pair.adata.n_obs > MOST_REFITTED:
        return f"the report repeats no fit on more than {MOST_REFITTED:,} cells, where it would change little"
    if method_of(correction.options).draws_cells:
        return "a fit by MMD is slow to repeat"
    if correction.options.get("kernel") or (fit_on and fit_on not in pair.adata.obs.columns):
        return "the record does not hold the kernel or the cells that the fit was given"
    if not _fitted_here(pair, correction):
        return _ELSEWHERE
    return ""


def _fitted_here(pair: Pair, correction: Correction) -> bool:
    """Whether each batch has as many cells to learn from as the record counts."""
    if lacking_confounders(pair.adata, correction):
        return False
    if correction._map.EMBEDS:  # Its states are written by the fit alone.
        return True
    usable = read_confounders(pair.adata, correction.confounder_keys, correction.batch_key).notna().all(axis=1)
    chosen = select_cells(pair.adata, correction.options.get("fit_on") or None)
    recorded = correction.overlap.groupby("batch")["n_cells"].sum()
    codes = pair.parts.positions(recorded.index)[usable.to_numpy() & (True if chosen is None else chosen)]
    return np.array_equal(np.bincount(codes[codes >= 0], minlength=len(recorded)), recorded)


@contextmanager
def _quietly() -> Iterator[None]:
    """The real fit has said what these would say, and the page has the rest."""
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)
            yield
    finally:
        logger.setLevel(level)
