"""Whether the fit learned anything for each source, and whether that is credible."""

import numpy as np
import pandas as pd

from .._design.design import Design
from .._maps.base import Map, Status
from .._summary.evidence import Evidence
from .._utils.messages import listing, option, warn

_FEWEST_GENES = 20
# A gene is overstretched if its scale is this many times the usual one, and takes it this far past the largest value.
_STRETCHED, _BEYOND = 2, 1.5
# A marker's mean logarithm is this high, and this far above the other types'. It is lost if under this share remains.
_HIGH, _MARKED, _REMAINS = 2.0, 1.0, 1 / 3
_CELLS_OF_A_TYPE = 10


def check_outcome(mapping: Map, evidence: Evidence) -> None:
    """Refuse a map that changes no batch, and warn of a batch in which it leaves most measured genes alone."""
    if (status := mapping.parameters().get("status")) is None:
        return
    design, corrected = evidence.design, (status <= Status.SHIFT_ONLY).sum(axis=1)
    # Rare genes go unseen in any sparse batch, so only those that its cells mostly show are owed a correction.
    owed = np.array([_mostly_shown(evidence, batch) for batch in range(1, len(design.batches))])
    missed = (owed & (status == Status.UNOBSERVED)).sum(axis=1)
    if not len(sources := np.flatnonzero((corrected == 0) | (missed > corrected))):
        return
    names, cause = listing(design.batches[source + 1] for source in sources), _cause(evidence, sources[0] + 1)
    if not corrected.any() and owed.any():
        raise ValueError(f"No gene can be corrected, so batch {names} would come back unchanged. {cause}")
    warn(f"Batch {names} comes back unchanged in {'most genes' if corrected[sources].any() else 'every gene'}. {cause}")


def check_range(mapping: Map, evidence: Evidence) -> None:
    """Warn if unusual scales carry genes far beyond every value that was measured."""
    arrays, largest = mapping.parameters(), evidence.totals.largest
    if "scale" not in arrays or largest.shape[1] < _FEWEST_GENES or (top := largest.max()) <= 0:
        return
    scale = arrays["scale"]
    reached = scale * largest[1:] + arrays["shift"]
    beyond = reached > _BEYOND * top
    if beyond.any() and (beyond := beyond & (scale > _STRETCHED * np.median(scale, axis=1, keepdims=True))).any():
        warn(
            f"Scales of up to {scale[beyond].max():.1f} stretch {beyond.any(axis=0).sum():,} genes far beyond the "
            "range of the data. That happens when undetected values lie near a floor but not on it, as in Pearson "
            "residuals, after sc.pp.regress_out, or in an array's background. Correct the log-normalised values "
            f"before such steps, or use {option('transform_type', 'shift')}."
        )


def check_own_markers(mapping: Map, evidence: Evidence, genes: pd.Index) -> None:
    """Warn if the map takes away the markers of a type that the target lacks, to which it is only extrapolated."""
    design, arrays = evidence.design, mapping.parameters()
    if "scale" not in arrays or design.strata.continuous:
        return
    in_target, lost = np.unique(design.strata.level[design.sizes[0] > 0]), {}
    for batch, (scale, shift) in enumerate(zip(arrays["scale"], arrays["shift"], strict=True), 1):
        # A negative shift takes the largest share from the lowest value that can be a marker's.
        falling = np.flatnonzero((scale > 0) & (scale + np.minimum(shift, 0) / _HIGH < _REMAINS))
        if not len(falling) or np.isin(design.strata.level[design.sizes[batch] > 0], in_target).all():
            continue
        levels, n_values, table = evidence.by_level(batch, falling)
        rate, own = table.nonzero / np.maximum(n_values, 1), ~np.isin(levels, in_target)
        before, after = rate * table.mean, rate * (scale[falling] * table.mean + shift[falling])
        marks = (before > before[~own].max(axis=0, initial=_HIGH - _MARKED) + _MARKED) & (n_values >= _CELLS_OF_A_TYPE)
        if (wiped := falling[(marks & (after < _REMAINS * before))[own].any(axis=0)]).size:
            lost[design.batches[batch]] = genes[evidence.columns[wiped]]
    if lost:
        names = list(dict.fromkeys(gene for own in lost.values() for gene in own))
        warn(
            f"The map takes most of {listing(names)} away from cells that they mark in batch {listing(lost)}. The "
            f"target {design.batches[0]!r} lacks their type, so the map was learned from other cells, which may hold "
            f"its ambient RNA. Read those genes uncorrected, or choose a {option('target')} that has the type."
        )


def _mostly_shown(evidence: Evidence, batch: int) -> np.ndarray:
    one = evidence.summaries[batch]
    return evidence.totals.nonzero[batch] + one.outside.nonzero[0] > (one.sizes.sum() + one.n_outside) / 4


def _cause(evidence: Evidence, source: int) -> str:
    design = evidence.design
    for batch in (source, 0):
        if np.mean(evidence.totals.nonzero[batch] > 0) < 0.1:
            return (
                f"The cells of {design.batches[batch]!r} that the fit uses hold little but NaN and zeros. Check their "
                f"values, and which cells have confounders or are chosen by {option('fit_on')}."
            )
    return _advise_on_overlap(design)


def _advise_on_overlap(design: Design) -> str:
    if design.strata.continuous:
        return (
            f"The batches have too few like values of {listing(design.strata.continuous)} to be compared. Cut that "
            "into a few categories that they share, or leave it out."
        )
    like = f" with like {listing(design.confounders)}" if design.confounders.shape[1] else ""
    return f"The cells{like} have no genes with values in common. Check them for NaN, and the genes' names."
