"""From the scores to a plain judgement. docs/checking.md explains the verdicts."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from .._design.reading import UNBALANCED
from .._utils.messages import listing
from ..metrics._damage import Damage
from .chance import SUGGESTED, Separation
from .damage import fusion
from .evidence import Assessment

_GREW, _LEAST_GROWTH = 1.1, 0.03
_LITTLE_CLOSED, _HALF_CLOSED = 0.85, 0.5
_SMALL_GAP, _WELL_MIXED = 0.2, 0.8
_NOTABLE_HARM = 5
_PURITY_DIP, _PURITY_FALL = 0.05, 0.15
_POORLY_MIXED = 0.4
_FEW_REPLICATES, _FEWEST_REPLICATES = 9, 5
FEWEST_CELLS = 20
_LISTED_FUSIONS = 3
_UNCONFIRMED = " No labels confirm that the biology was kept."


class Verdict(NamedTuple):
    kind: Literal["good", "mixed", "worse", "unknown"]
    headline: str
    reasons: list[str]


def judge(evidence: Assessment, heard: Sequence[str], noun: str) -> Verdict:
    """`heard` are the warnings of the fit."""
    verdict = _by_scores(evidence, heard, noun)
    return verdict if evidence.damage is None else _with_damage(verdict, evidence.damage)


def _with_damage(verdict: Verdict, damage: Damage) -> Verdict:
    """Finding nothing fused is no proof, so it never improves a verdict."""
    kind, headline, reasons = verdict
    fused, batches = damage.fused, damage.batches
    found = [fusion(damage, cluster) for cluster in fused.index[:_LISTED_FUSIONS]]
    if n_unmatched := batches["n_unmatched"].sum():
        found.append(f"{n_unmatched:,} of {batches['n_cells'].sum():,} cells have no counterpart in another batch.")
    if not len(fused):
        quiet = f"None of {len(damage.clusters)} clusters of the uncorrected cells was fused with another kind."
        return Verdict(kind, headline, [quiet, *found, *reasons])
    count = f"{len(fused)} of {len(damage.clusters)} clusters {'was' if len(fused) == 1 else 'were'}"
    headline = f"{count} fused with cells that seem to be of another kind. {headline.removesuffix(_UNCONFIRMED)}"
    return Verdict("worse" if kind == "worse" else "mixed", headline, found + reasons)


def _by_scores(evidence: Assessment, heard: Sequence[str], noun: str) -> Verdict:
    others = [text for text in heard if UNBALANCED not in text]
    warned = [f"The fit gave {len(heard)} warning{'s' * (len(heard) > 1)}, listed below."] * bool(others)
    if len(others) < len(heard):
        warned.insert(0, f"{UNBALANCED}, so a test on the corrected values would give false discoveries.")
    if evidence.cells.keys is None:
        return _without_labels(evidence, warned)
    kind, headline, reasons = _by_gaps(evidence, warned, noun)
    reasons[1:1] = [_beside_shuffled(one, evidence, noun) for one in evidence.separations]
    if not (doubt := _doubt(evidence, noun, said_too_few=kind == "unknown")):
        return Verdict(kind, headline, reasons)
    if kind in ("worse", "unknown"):
        return Verdict(kind, f"{headline} {doubt}", reasons)
    if not evidence.too_small and any(one.confirmed for one in evidence.separations):
        return Verdict("mixed", f"{headline} {doubt}", reasons)
    return Verdict("unknown", f"This correction is not confirmed. {doubt}", reasons)


def _doubt(evidence: Assessment, noun: str, said_too_few: bool) -> str:
    """Why a gap that closed does not show that the biology was kept, if it does not."""
    pending = [one for one in evidence.separations if not one.confirmed]
    if tested := [one for one in pending if not one.too_few]:
        failed = [one.key for one in tested if one.p > SUGGESTED]
        keys, how = listing(failed or [one.key for one in tested]), "no" if failed else "barely"
        return f"The labels in {keys} tell the {noun} apart {how} better than chance."
    if said_too_few:
        return ""
    if evidence.too_small:
        return f"There are too few {noun} to hold any out."
    if pending:
        return f"There are too few {noun} to tell the labels in {listing(one.key for one in pending)} from chance."
    return ""


def _beside_shuffled(one: Separation, evidence: Assessment, noun: str) -> str:
    where = f"{noun} that the fit did not see" if evidence.held_out else f"the uncorrected {noun}"
    if one.too_few:
        advice = " Fewer folds, by cv, leave more." * bool(evidence.held_out and evidence.n_folds > 3)
        return f"Among {where}, {one.key!r} can be shuffled in too few ways for a test.{advice}"
    return (
        f"Among {where}, {one.key!r} has a separation of {one.found:.2f}, and shuffled labels have "
        f"{one.shuffled:.2f} (p = {one.p:.3f})."
    )


def _by_gaps(evidence: Assessment, warned: list[str], noun: str) -> Verdict:
    assert evidence.cells.keys is not None
    # The values as written can only be flattered, so a fault that either set of scores shows is real.
    scores = (evidence.held_out or evidence.written).overall
    where = f", on {noun} that the fit did not see" if evidence.held_out else ""
    before, after = scores.loc["gap"]
    like = f"like {noun} of different batches" if evidence.cells.keys else "the batches"
    closed = f"The gap between {like} went from {before:.2f} to {after:.2f} standard deviations{where}."
    if np.isnan(after):
        reason = f"No level of {listing(evidence.cells.keys)} has {noun} in two batches, so none could be compared."
        return Verdict("unknown", "This correction could not be checked.", [reason, *warned])
    replicates = np.median(np.unique(evidence.cells.groups, return_counts=True)[1])
    fitted = evidence.written.overall.loc["gap"]
    if (
        replicates < _FEWEST_REPLICATES
        and after > _LITTLE_CLOSED * before
        and fitted["after"] < _HALF_CLOSED * fitted["before"]
    ):
        reason = f"On the {noun} of the fit it went from {fitted['before']:.2f} to {fitted['after']:.2f}."
        return Verdict("unknown", f"There are too few {noun} to confirm this correction.", [closed, reason, *warned])
    if faults := _faults(evidence, closed, like):
        return Verdict("worse", "This correction made things worse.", faults + warned)
    cautions = _cautions(evidence, noun) + warned
    reasons = [closed, *cautions, *_comforts(evidence)]
    if evidence.held_out and replicates < _FEW_REPLICATES:
        reasons.append(
            f"With so few {noun} of each kind in a batch, the held-out gap is rough, and tends to be too high."
        )
    # No fit has touched the values from before, so all the cells judge them better than a fold does.
    start = evidence.written.overall["before"]
    if start["gap"] < _SMALL_GAP and not start["mixing"] < _WELL_MIXED:
        return Verdict("mixed", "There was little batch effect to remove.", reasons)
    if after > _LITTLE_CLOSED * before:
        return Verdict("mixed", "The correction removed little of the batch effect.", reasons)
    share = "most" if after < _HALF_CLOSED * before else "part"
    headline = f"The correction removed {share} of the batch effect{', with cautions' * bool(cautions)}."
    return Verdict("mixed" if cautions or share == "part" else "good", headline, reasons)


def _comforts(evidence: Assessment) -> list[str]:
    """What was checked and raised no caution."""
    comforts, scores = [], evidence.written.overall
    # A fit draws the cells that it saw towards their labels, whatever those are.
    real = all(one.confirmed for one in evidence.separations)
    if real and np.subtract(*scores.loc["purity"]) <= _PURITY_DIP:
        comforts.append(_purity(evidence, "are not blurred"))
    if (harm := scores.loc["harm", "after"]) <= _NOTABLE_HARM:
        comforts.append(f"Few genes were pulled apart: {_harm(evidence)}" if harm else "No gene's gap clearly grew.")
    return comforts


def _faults(evidence: Assessment, closed: str, like: str) -> list[str]:
    faults, scores = [], evidence.written.overall
    before, after = scores.loc["gap"]
    if grew(before, after):
        faults.append(f"The gap between {like} grew from {before:.2f} to {after:.2f} standard deviations.")
    elif evidence.held_out and grew(*evidence.held_out.overall.loc["gap"]):
        faults.append(f"{closed} The correction adds more error than it removes.")
    for changes in evidence.written.changes:
        if changes.harm > max(changes.mended, _NOTABLE_HARM):
            faults.append(f"More genes were pulled apart than brought together: {_harm(evidence)}")
    if np.subtract(*scores.loc["purity"]) > _PURITY_FALL and np.subtract(*scores.loc["silhouette_label"]) > 0:
        faults.append(_purity(evidence))
    return faults


def _cautions(evidence: Assessment, noun: str) -> list[str]:
    cautions, scores, cells = list(evidence.caveats), evidence.written.overall, evidence.cells
    if not cells.keys:
        cautions.append("No confounder was named, so the scores cannot tell a batch effect from lost biology.")
    if scores.loc["harm", "after"] > _NOTABLE_HARM:
        cautions.append(f"Some genes were pulled apart: {_harm(evidence)}")
    if np.subtract(*scores.loc["purity"]) > _PURITY_DIP:
        cautions.append(_purity(evidence))
    if (mixing := scores.loc["mixing", "after"]) < _POORLY_MIXED:
        cautions.append(f"Like {noun} still group by batch: mixing is {mixing:.2f}, where 1 is complete.")
    gaps, sizes = evidence.written.levels["gap"], np.bincount(cells.level)
    if grown := [level for level, row in gaps.iterrows() if sizes[level] >= FEWEST_CELLS and grew(*row)]:
        cautions.append(f"The gap grew in {listing(cells.levels[grown], 5)}.")
    sizes = np.bincount(cells.batch)
    gaps = evidence.written.batches
    if grown := [cells.batches[b] for b, row in gaps.iterrows() if sizes[b] >= FEWEST_CELLS and grew(*row)]:
        cautions.append(f"The gap grew in batch {listing(grown, 5)}.")
    if evidence.held_out is None and np.median(sizes) < 10 * FEWEST_CELLS and not evidence.unseen:
        cautions.append(f"The scores are not cross-validated, which flatters a fit to so few {noun}.")
    return cautions


def _without_labels(evidence: Assessment, warned: list[str]) -> Verdict:
    before, after = evidence.written.overall.loc["ilisi"]
    reasons = [
        f"iLISI, which is 0 for separate batches and near 1 for blended ones, went from {before:.2f} to {after:.2f}.",
        *evidence.caveats,
        *warned,
    ]
    if after < before / _GREW - _LEAST_GROWTH:
        return Verdict("worse", "This correction made things worse.", reasons)
    if after < before + _LEAST_GROWTH or np.isnan(after):
        return Verdict("mixed", "The batches mix no better than before.", reasons)
    return Verdict("unknown", f"The batches mix better.{_UNCONFIRMED}", reasons)


def grew(before: float, after: float) -> bool:
    return after > _GREW * before + _LEAST_GROWTH


def _harm(evidence: Assessment) -> str:
    (changes,) = evidence.written.changes
    names = listing(evidence.pair.before.features[changes.worst["gene"].to_numpy(int)[:3]])
    return f"the gap grew in {changes.harm:.1f} of 1,000, led by {names}, and shrank in {changes.mended:.1f}."


def _purity(evidence: Assessment, finding: str = "are less distinct") -> str:
    before, after = evidence.written.overall.loc["purity"]
    keys = listing(evidence.cells.keys or ())
    return f"The levels of {keys} {finding}: neighbours of the same level went from {before:.0%} to {after:.0%}."
