"""Whether the samples that a fit was told to learn from are technical replicates."""

import numpy as np
from scipy.special import digamma

from .._matrix.moments import Spread
from .._summary.summary import Summary

# Chosen samples of the study vary about as much as the others. Under this share of that, their spread may be noise.
_REPLICATES = 0.6


def are_replicates(summaries: list[Summary]) -> bool:
    """Whether the samples in the fit vary much less than the rest of their batches, and tell nothing of its spread.

    The spreads of pooled quality controls are technical noise, so their ratio is no scale of the biology. A real scale
    would show in the other samples too.
    """
    inside = np.array([_log_variance(one.moments.with_zeros(one.sizes)) for one in summaries])
    outside = np.array([_log_variance(one.outside.with_zeros(np.array([one.n_outside]))) for one in summaries])
    known = np.isfinite(inside - outside)
    if not known.any() or np.median((inside - outside)[known]) > np.log(_REPLICATES):
        return False
    asked, seen = ((part[1:] - part[0])[known[1:] & known[0]] for part in (inside, outside))
    return bool(np.sum((seen - asked) ** 2) >= np.sum(seen**2))


def _log_variance(groups: Spread) -> np.ndarray:
    """(genes,) without the bias of few samples; NaN for a gene that does not vary."""
    n, _, squares = groups.merged()
    return np.log(np.where(squares > 0, squares / 2, np.nan)) - digamma(np.maximum(n - 1, 1) / 2)
