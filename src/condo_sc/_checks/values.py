"""Whether the values are on a scale that the method suits."""

import numpy as np

from .._utils.messages import either, listing, option, warn
from .evidence import Evidence

# The base 2 logarithm of 1e12, which no instrument reports.
LARGEST_LOGARITHM = 40
_FEWEST_GENES = 5
_FAR_FROM_ZERO = 2.5


def raw_counts(advice: str = "") -> str:
    advice = advice or either(
        "run sc.pp.normalize_total and sc.pp.log1p first, or cs.pp.log_cpm for bulk samples",
        "normalise single cells first, or pass --log-cpm for bulk samples",
    )
    return f"The values are all whole numbers, like raw counts. This map suits log-normalised values: {advice}."


def check_counts(evidence: Evidence) -> bool:
    """Warn if all values are whole numbers, and say if so."""
    seen = evidence.summaries[0].moments
    if whole := not (seen.negative or seen.fractional) and bool(evidence.totals.largest.max() > 1):
        warn(raw_counts())
    return whole


def check_scale(evidence: Evidence) -> bool:
    """Warn if all batches, or some, hold counts, unlogged values or proportions, and say if so."""
    largest, batches = evidence.totals.largest, np.array(evidence.design.batches)
    if len(evidence.columns) < _FEWEST_GENES:
        return False
    top = largest.max(axis=1)
    unlogged = np.array([high > LARGEST_LOGARITHM and _is_unlogged(evidence, b) for b, high in enumerate(top)])
    counts = np.array([high > 1 and _is_whole(evidence, b) for b, high in enumerate(top)])
    if counts.any() and not (counts.all() or (counts | unlogged).all()):
        warn(
            f"Batch {listing(batches[counts])} holds whole numbers, like raw counts, and the others do not. No scale "
            "and shift turn counts into logarithms. Normalise and log every batch alike, from the counts."
        )
    elif kind := _proportions(evidence):
        warn(kind)
    elif unlogged.any():
        which = "The values" if unlogged.all() else f"The values of batch {listing(batches[unlogged])}"
        how = either(
            "sc.pp.log1p for normalised counts, or np.log2 for intensities, with zeros set to NaN",
            "--log-intensities for a table of intensities",
        )
        warn(
            f"{which} reach {top[unlogged].max():,.0f} and do not look logged. Batch effects multiply such values, and "
            f"a few large ones decide the fit. Take logarithms first: {how}."
        )
    else:
        return False
    return True


def _is_whole(evidence: Evidence, batch: int) -> bool:
    values = evidence.values[evidence.design.cell_batch[evidence.cells] == batch]
    parts = evidence.totals.largest[batch], values[np.isfinite(values)]
    # From 2**23 up, every float32 is a whole number.
    telling = sum(np.count_nonzero((part > 0) & (part < 2**20)) for part in parts)
    return bool(telling >= 10) and not any((part % 1).any() or (part < 0).any() for part in parts)


def _is_unlogged(evidence: Evidence, batch: int) -> bool:
    """Whether positive values span orders of magnitude, or vary in proportion to their size."""
    detected = evidence.totals.nonzero[batch] > 0
    mean, sd = evidence.totals.mean[batch, detected], np.sqrt(np.abs(evidence.variance[batch, detected]))
    if np.quantile(mean, 0.05) <= 0:
        return False
    wide = evidence.totals.largest[batch].max() > 10 * np.quantile(mean, 0.25)
    return bool(wide or (np.median(mean) > LARGEST_LOGARITHM and np.median(sd / mean) > 0.1))


def _proportions(evidence: Evidence) -> str | None:
    largest = evidence.totals.largest.max(axis=0)
    whole = 1 if largest.max() <= 1 else 100
    if evidence.negative or largest.max() > whole:
        return None
    sums = np.nansum(evidence.values, axis=1)
    if np.allclose(sums[sums > 0], whole, rtol=0.01) and sums.any():
        return (
            f"Each sample's values sum to {whole}, like relative abundances, and corrected ones would not. Correct "
            "their logarithms or centred log ratios instead."
        )
    if np.mean(largest > 0.75 * whole) > 0.1 and (whole == 1 or np.quantile(evidence.mean, 0.05) < 50):
        return (
            f"All values lie between 0 and {whole}, like proportions or methylation beta values, whose batch effects "
            "shrink towards both ends. A scale and a shift ignore that, and can leave the range. Correct logits "
            "(M-values), and transform back."
        )
    return None


def check_missing(evidence: Evidence, floored: bool) -> None:
    """Warn if zeros lie so far below all other values that they must stand for values that were not measured."""
    totals, values = evidence.totals, evidence.values
    if evidence.negative or not evidence.zero_share or len(evidence.columns) < _FEWEST_GENES:
        return
    positive = np.where(values > 0, values, np.nan)
    known = positive[values > 0]
    holed = (evidence.rate < 1) & (totals.nonzero > 1)
    if not holed.any() or not len(known) or np.quantile(known, 0.005) < max(0.4 * np.median(known), _FAR_FROM_ZERO):
        return
    sd = np.sqrt(totals.m2[holed] / (totals.nonzero[holed] - 1))
    # In logged counts, the many genes that were counted once share the cell's lowest value.
    ties = (positive == np.fmin.reduce(positive, axis=1)[:, None]).sum(axis=1)
    counted = np.maximum(ties - 1, 0).sum() > max(0.01 * len(known), 3)
    if np.median(sd / totals.mean[holed]) < 1 / 7 and not counted:
        warn(
            f"{evidence.zero_share:.2%} of the values are {'at one low constant' if floored else 'zero'}, far below "
            "all others, so they probably mean missing. As measurements they distort the fit. Set them to NaN, which "
            f"is ignored and left in place{either('', '; --log-intensities does so as it takes logarithms')}."
        )


def warn_of_stray_negatives() -> None:
    warn(
        "A few values are negative, in data whose undetected values are zero. They are taken for rounding error, and "
        f"corrected values are floored at 0. Set them to 0, or pass {option('nonnegative', False)} if they are real."
    )
