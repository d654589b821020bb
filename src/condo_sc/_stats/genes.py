"""Choosing genes. Every choice is of ascending positions."""

import numpy as np
import pandas as pd

_GENES_BY_VARIANCE, _GENES_BY_EXCESS, _BINS = 2000, 1000, 20


def top_genes(score: np.ndarray, n_genes: int) -> np.ndarray:
    """Those with the highest score, such as a variance. Of equal scores, the first wins."""
    order, rank = -score, min(n_genes, len(score) - 1)
    close = np.flatnonzero(~(order > np.partition(order, rank)[rank : rank + 1]))
    return np.sort(close[np.argsort(order[close], kind="stable")[:n_genes]])


def variable_genes(mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """Those that vary most, and those that vary most for their mean, which hold the markers of rare types."""
    varying = np.flatnonzero(variance > 0)
    if len(varying) <= _GENES_BY_VARIANCE + _GENES_BY_EXCESS:
        return varying
    spread = pd.Series(variance[varying])
    alike = spread.groupby(pd.Series(mean[varying]).rank(method="first") * _BINS // (len(varying) + 1))
    excess = (spread / alike.transform("median")) * np.sqrt(spread.rank(pct=True))
    return varying[np.union1d(spread.nlargest(_GENES_BY_VARIANCE).index, excess.nlargest(_GENES_BY_EXCESS).index)]
