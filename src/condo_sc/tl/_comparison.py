"""One test, on the cells of one level: from their summarised values to the table of genes."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ._counts import log_counts, weigh
from ._hypothesis import Hypothesis
from ._model import build_model
from ._moderated import Rows, moderated_test


@dataclass(frozen=True)
class Comparison:
    hypothesis: Hypothesis
    table: pd.DataFrame
    """The variables of each row of the hypothesis's matrix."""
    sides: tuple[str, str] | None
    """The group and the reference, if the user named two."""
    values: np.ndarray | Rows
    """The summed counts or the log values of the rows of all levels."""
    pooled: bool
    of_cells: bool
    trend: bool

    def run(self, cells: pd.DataFrame) -> dict[str, np.ndarray]:
        """`cells` has each one's `row` of the values, `pattern` in the table, `group` and `sample`."""
        used, first, place = np.unique(cells["row"], return_index=True, return_inverse=True)
        groups, names = cells["group"].to_numpy(object)[first], list(self.hypothesis.contrasts.index)
        model = build_model(self.hypothesis, self.table, cells.assign(row=place), self.pooled, self.sides is None)
        compared = cells["compared"].to_numpy()[first]
        if isinstance(self.values, np.ndarray):
            smallest = pd.Series(groups[compared]).value_counts().min()
            kept, logs, depth = log_counts(self.values[used], max(int(smallest), 2), self.of_cells)
            tested = moderated_test(weigh(logs, depth, model), model, names, trend=False)
            result = {name: np.where(kept, column[np.cumsum(kept) - 1], np.nan) for name, column in tested.items()}
            n = np.ones((len(used), 1), int)
        else:
            mean, n = self.values.mean[used], self.values.n[used]
            n = np.minimum(n, 1) if self.pooled else n
            rows = Rows(mean, n) if self.pooled else Rows(mean, n, np.asarray(self.values.squares)[used])
            result = moderated_test(rows, model, names, self.trend)
        sizes = (
            {"n": compared}
            if self.sides is None
            else {"n_group": groups == self.sides[0], "n_reference": groups == self.sides[1]}
        )
        result |= {name: np.broadcast_to(n[own].sum(axis=0), len(result["p"])) for name, own in sizes.items()}
        whole = np.ones(len(used), int) if self.pooled else np.bincount(place)
        if (n < whole[:, None]).any():
            result["absent_from"] = _absences(n[compared], whole[compared], groups[compared])
        return result


def _absences(n: np.ndarray, whole: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """(genes,) the groups without any value of a gene that most samples of another group have, joined as text."""
    seen, sizes = pd.DataFrame(n).groupby(groups).sum(), pd.Series(whole).groupby(groups).sum()
    common = (seen.ge(np.maximum(sizes / 2, 2), axis=0)).any()
    absent = (seen == 0) & common
    text = np.full(n.shape[1], "", object)
    for gene in np.flatnonzero(absent.any()):
        text[gene] = "; ".join(seen.index[absent[gene]])
    return text
