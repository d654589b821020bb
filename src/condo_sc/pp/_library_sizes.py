"""Which genes of a count table are worth keeping, and its library sizes by TMM (Robinson and Oshlack 2010).

All tables are samples by genes.
"""

import numpy as np
import pandas as pd

MIN_COUNT = 10
# The shares of genes that are trimmed from each end, by log ratio and by abundance.
_RATIO_TRIM, _ABUNDANCE_TRIM = 0.3, 0.05


def expressed(counts: np.ndarray, min_count: float = MIN_COUNT, min_samples: int | None = None) -> np.ndarray:
    """(genes,) which would have `min_count` reads in enough samples, were all libraries of the median size.

    It is blind to the samples' groups, so that it cannot bias a test between them.
    """
    if min_samples is None:
        min_samples = min(max(2, -(-len(counts) // 10)), len(counts))
    totals = counts.sum(axis=1, keepdims=True)
    return (counts * np.median(totals) >= min_count * totals).sum(axis=0) >= min_samples


def typical_sample(counts: np.ndarray) -> np.ndarray:
    """(genes,) the sample whose upper quartile is closest to the mean one, as edgeR chooses it.

    If that quartile is zero in most samples, it is the one with the most reads spread over the most genes.
    """
    totals = counts.sum(axis=1)
    quartiles = np.quantile(counts[:, counts.any(axis=0)], 0.75, axis=1) / np.where(totals > 0, totals, np.inf)
    if np.median(quartiles) == 0:
        return counts[np.sqrt(counts).sum(axis=1).argmax()]
    return counts[np.where(totals > 0, np.abs(quartiles - quartiles.mean()), np.inf).argmin()]


def tmm_factors(counts: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """(samples,) how much larger a share of each library an ordinary gene takes than it does of the reference."""
    return np.exp([_trimmed_mean(sample, reference) for sample in counts])


def library_sizes(counts: np.ndarray) -> np.ndarray:
    """(samples,) the totals, adjusted for the few genes that take many of the reads."""
    factors = tmm_factors(counts, typical_sample(counts))
    return counts.sum(axis=1) * factors / np.exp(np.log(factors).mean())


def _trimmed_mean(sample: np.ndarray, reference: np.ndarray) -> float:
    both = (sample > 0) & (reference > 0)
    a, b, total_a, total_b = sample[both], reference[both], sample.sum(), reference.sum()
    share_a, share_b = a / total_a, b / total_b
    ratio, abundance = np.log2(share_a / share_b), (np.log2(share_a) + np.log2(share_b)) / 2
    kept = _central(ratio, _RATIO_TRIM) & _central(abundance, _ABUNDANCE_TRIM)
    variance = (1 / a - 1 / total_a + 1 / b - 1 / total_b)[kept]
    if not (kept.any() and variance.all()):
        return 0.0
    return float(np.average(ratio[kept], weights=1 / variance) * np.log(2))


def _central(values: np.ndarray, trim: float) -> np.ndarray:
    rank, cut = pd.Series(values).rank().to_numpy(), int(trim * len(values))
    return (rank >= cut + 1) & (rank <= len(values) - cut)
