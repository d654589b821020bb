"""The model of one comparison, from the columns of its cells."""

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from .._stats.regress import LinearModel, fit_linear, indicators
from .._utils.messages import listing, option


def build_model(
    rows: np.ndarray, group: np.ndarray, terms: pd.DataFrame, samples: np.ndarray | None, n: int
) -> LinearModel:
    """`rows` gives each cell's row of the model, from 0, and `n` is the number of replicates that these stand for.

    Of a term that varies within a row, as when a donor's cells come from two batches, the row gets the mean.
    """
    first = np.unique(rows, return_index=True)[1]
    weights = 1 / np.bincount(rows)[rows]
    factors, columns = [np.zeros(len(first), int)], [np.empty((len(first), 0))]
    for _, term in terms.items():
        if term.dtype.kind == "f":
            columns.append(np.bincount(rows, weights * (term - term.mean()))[:, None])
            continue
        codes = pd.factorize(term)[0]
        if (codes == codes[first][rows]).all():
            factors.append(codes[first])
        else:
            columns.append(csr_array((weights, (rows, codes))).toarray())
    if samples is not None and is_paired(samples[first]):
        factors.append(pd.factorize(samples[first])[0])
    *smaller, blocks = sorted(factors, key=np.max)
    columns += [indicators(codes)[:, 1:] for codes in smaller]
    model = LinearModel(blocks, np.column_stack(columns), group[first])

    probe = fit_linear(np.zeros((len(first), 1)), np.ones((len(first), 1)), model)
    if np.isnan(probe.effect[0]):
        raise ValueError(
            f"The groups cannot be told apart from {listing(terms)}{_levels(terms, group)}. Only comparisons within "
            f"a batch count, so some batch must hold both groups. If the batches are the replicates, such as donors, "
            f"name them as {option('sample_key')} instead."
        )
    if n <= probe.rank[0]:
        raise ValueError(
            f"{n} samples leave nothing to estimate the variance from, once the model has its {probe.rank[0]} "
            "coefficients. A test needs replicates: add samples, or leave out a covariate."
        )
    return model


def is_paired(samples: np.ndarray) -> bool:
    """Whether samples in both groups are compared with themselves, given the sample of each pool.

    Where few are, pairing would throw away all the others, and leaving it out only makes the test cautious.
    """
    return bool(2 * pd.Series(samples).duplicated(keep=False).sum() >= len(samples))


def _levels(terms: pd.DataFrame, group: np.ndarray) -> str:
    for name, term in terms.items():
        ours, theirs = term[group].unique(), term[~group].unique()
        if not set(ours) & set(theirs):
            return f": {name!r} is {listing(ours, 4)} in the group and {listing(theirs, 4)} in the reference"
    return ""
