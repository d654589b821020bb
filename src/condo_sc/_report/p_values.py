"""What the shape of a histogram of p-values says. A sound test gives one that is flat, or falls from the left."""

import numpy as np

_FEWEST = 100
# Genes vary together, so a histogram is rougher than its counts' errors say. A step must also be one that shows.
_ERRORS, _VISIBLE = 3, 1.25

Range = tuple[float, float]


def shape(p: np.ndarray) -> tuple[bool, str]:
    """Whether a sound test could have given these p-values, and a sentence that says why."""
    if len(p) < _FEWEST:
        return True, f"With {len(p):,} p-values, the histogram has no shape to read."
    first, rest = (0, 0.05), (0.05, 1)
    peak = _higher(p, first, rest)
    if _higher(p, (0.75, 1), (0.25, 0.5)) or _higher(p, (0.95, 1), (0.5, 0.95)):
        return False, (
            f"The p-values' histogram {'has a peak at 0, but also ' * peak}rises towards 1, which a sound test does "
            "not give. The variances are too large, as when a batch or a pairing is missing from the design, or many "
            "genes are barely detected. True differences may be missed."
        )
    if _higher(p, (0.25, 0.75), first) or _higher(p, (0.25, 0.75), (0.05, 0.25)):
        return False, (
            "The p-values' histogram has too few small p-values, or a hump in the middle, which a sound test does not "
            "give. Look for an outlying sample, or for a batch that is missing from the design."
        )
    if not peak:
        return True, "The p-values' histogram has no peak at 0: few genes differ, or too few samples show it."
    share = max(1 - 2 * np.mean(p > 0.5), 0)
    text = "The p-values' histogram has a peak at 0 and levels off, as it does when some genes truly differ."
    if share > 0.5:
        return True, (
            f"The p-values' histogram has a peak at 0 that holds most genes: about {share:.0%} seem to differ. If that "
            "is more than you expect, look for a batch that goes with the groups, or for replicates that are not "
            "independent."
        )
    return True, text + f" Its flat part suggests that about {share:.0%} do." * bool(share >= 0.01)


def _higher(p: np.ndarray, one: Range, other: Range) -> bool:
    """Whether the bars over one range stand clearly above those over another."""
    counts = np.array([np.count_nonzero((low <= p) & (p <= high)) for low, high in (one, other)])
    widths = np.array([high - low for low, high in (one, other)])
    # If they were level, the first count would be binomial.
    n, share = counts.sum(), widths[0] / widths.sum()
    clear = counts[0] - n * share > _ERRORS * np.sqrt(n * share * (1 - share))
    return bool(clear and counts[0] / widths[0] > _VISIBLE * counts[1] / widths[1])
