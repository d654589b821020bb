"""The linear model of one test, from its hypothesis and the cells that it is made on."""

import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.linalg import null_space

from .._stats.regress import LinearModel, basis_of, fit_linear, indicators
from .._utils.messages import listing, option, warn
from ._hypothesis import Hypothesis, Term


def build_model(
    hypothesis: Hypothesis, table: pd.DataFrame, cells: pd.DataFrame, pooled: bool, of_formula: bool
) -> LinearModel:
    """`cells` has each one's `row` of the model from 0, its `pattern` in `table` and the matrix, and its `sample`.

    Of a term that varies within a row, as when a donor's cells come from two batches, the row gets the mean. The
    columns are turned so that the contrasts are the coefficients of the last ones.
    """
    rows, patterns = cells["row"].to_numpy(), cells["pattern"].to_numpy()
    first = np.unique(rows, return_index=True)[1]
    shares = sp.csr_array((1 / np.bincount(rows)[rows], (rows, patterns)), (len(first), len(table)))
    matrix, contrasts = shares @ hypothesis.matrix, hypothesis.contrasts.to_numpy()

    factors: list[tuple[np.ndarray, Term | None]] = [(np.zeros(len(first), int), None)]
    for term in hypothesis.terms:
        if term.factor and len(term.variables) == 1 and not hypothesis.is_tested(term):
            codes = table[term.variables[0]].cat.codes.to_numpy()[patterns]
            if (codes == codes[first][rows]).all():
                factors.append((pd.factorize(codes[first])[0], term))
    paired = pooled and is_paired(cells.iloc[first])
    pairs = [pd.factorize(cells["sample"].iloc[first])[0]] if paired else []
    blocks, absorbed = max([*((codes, None) for codes in pairs), *factors], key=lambda factor: factor[0].max())

    def turned(without: Term | None) -> tuple[np.ndarray, np.ndarray]:
        kept = np.setdiff1d(np.arange(matrix.shape[1]), () if without is None else without.columns)
        x, weights = matrix[:, kept].toarray(), contrasts[:, kept]
        used = weights.any(axis=0)
        others = [indicators(codes) for codes in pairs if codes is not blocks]
        covariates = np.column_stack([x[:, ~used], x[:, used] @ null_space(weights[:, used]), *others])
        return covariates, x[:, used] @ np.linalg.pinv(weights[:, used])

    covariates, tested = turned(absorbed)
    # Centring within blocks gives the model a constant, which it must have had already.
    complete = absorbed is not None and np.allclose(matrix[:, absorbed.columns].sum(axis=1), 1)
    if not (paired or complete or _spans_a_constant(covariates)):
        blocks, (covariates, tested) = np.full(len(first), -1), turned(None)
    model = LinearModel(blocks, covariates, tested)

    probe = fit_linear(np.zeros((len(first), 1)), np.ones((len(first), 1)), model)
    if np.isnan(probe.explained[0]):
        raise ValueError(_explain(hypothesis, matrix, table.iloc[np.unique(patterns)], paired, of_formula))
    if (n := len(first) if pooled else len(cells)) <= probe.rank[0]:
        raise ValueError(
            f"{n} samples leave nothing to estimate the variance from, once the model has its {probe.rank[0]} "
            "coefficients. A test needs replicates: add samples, or leave out a term."
        )
    if of_formula and not paired and probe.rank[0] < np.count_nonzero(abs(matrix).sum(axis=0)):
        warn(
            f"The design's columns {listing(_entangled(hypothesis, matrix))} cannot be told apart. That does not touch "
            "what is tested, whose result is the same without the redundant ones."
        )
    return model


def is_paired(pools: pd.DataFrame) -> bool:
    """Whether samples in several groups are compared with themselves, given a cell of each pool.

    Where few are, pairing would throw away all the others, and leaving it out only makes the test cautious.
    """
    samples = pools["sample"][pools["compared"]]
    return bool(2 * samples.duplicated(keep=False).sum() >= len(samples) > 0)


def _spans_a_constant(columns: np.ndarray) -> bool:
    if ((np.ptp(columns, axis=0) == 0) & columns.any(axis=0)).any():
        return True
    basis = basis_of(columns)
    return bool(np.allclose(basis @ basis.sum(axis=0), 1))


def _entangled(hypothesis: Hypothesis, matrix: sp.csr_array, with_contrasts: bool = False) -> pd.Index:
    """The columns that some combination with others cancels; on request, only such as changes a contrast."""
    x = matrix.toarray()
    lengths = np.linalg.norm(x, axis=0)
    units = np.where(lengths > 0, lengths, 1)
    free = null_space(np.linalg.qr(x / units, mode="r"), 1e-8)
    if with_contrasts:
        free = free @ (hypothesis.contrasts.to_numpy() / units @ free).T
    involved = np.abs(free).max(axis=1, initial=0) > 1e-6 * np.abs(free).max(initial=0)
    names = hypothesis.contrasts.columns[involved & (with_contrasts | (lengths > 0))]
    return names[names != "Intercept"]


def _explain(hypothesis: Hypothesis, matrix: sp.csr_array, table: pd.DataFrame, paired: bool, of_formula: bool) -> str:
    contrasts, key = hypothesis.contrasts, table.columns[-1]
    empty = contrasts.columns[contrasts.to_numpy().any(axis=0) & (abs(matrix).sum(axis=0) == 0)]
    if not of_formula and len(empty):
        return "One of the two groups has no samples."
    if not of_formula:
        levels = hypothesis.terms[-1].columns
        sides = (
            table[table[key].cat.codes == np.argmax(sign * contrasts.iloc[0, levels].to_numpy())] for sign in (1, -1)
        )
        return (
            f"The groups cannot be told apart from {listing(table.columns[:-1])}{_levels(*sides)}. Only comparisons "
            "within a batch count, so some batch must hold both groups. If the batches are the replicates, such as "
            f"donors, name them as {option('sample_key')} instead."
        )
    what = f"{listing(contrasts.index)} cannot be estimated"
    if len(empty):
        return f"{what}, since no sample has {listing(empty)}. Leave out that level, or test a {option('contrast')}."
    if not len(names := _entangled(hypothesis, matrix, True)) and paired:
        return f"{what} within samples, which are compared with themselves. Test it in one of their groups at a time."
    return (
        f"{what}, since the columns {listing(names, 20)} cannot be told apart. Leave one of their terms out of the "
        f"design, or add samples that part them. Replicates, such as donors, belong in {option('sample_key')}."
    )


def _levels(group: pd.DataFrame, reference: pd.DataFrame) -> str:
    for name in group.columns[:-1]:
        ours, theirs = group[name].unique(), reference[name].unique()
        if not set(ours) & set(theirs):
            return f": {name!r} is {listing(ours, 4)} in the group and {listing(theirs, 4)} in the reference"
    return ""
