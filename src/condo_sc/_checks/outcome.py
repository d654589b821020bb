"""Whether the fit learned anything for each source, and whether that is credible."""

import numpy as np

from .._design.design import Design
from .._maps.base import Map, Status
from .._summary.evidence import Evidence
from .._utils.messages import listing, option, warn

_FEWEST_GENES = 20
# A gene is overstretched if its scale is this many times the usual one, and takes it this far past the largest value.
_STRETCHED, _BEYOND = 2, 1.5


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
