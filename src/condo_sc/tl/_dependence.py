"""What makes the rows of a test less than independent, so that it would find too much."""

from collections.abc import Sequence

import pandas as pd

from .._anndata.columns import read_labels
from .._anndata.provenance import inferred, origin, removed_from
from .._anndata.reader import Input
from .._utils.messages import listing, option, warn
from .._values.values import Values
from ._hypothesis import Hypothesis
from ._model import is_paired
from ._rows import number_rows


def check_independent(source: Input, values: Values, tested: Sequence[str], pooled: bool) -> None:
    if values.cells and not pooled:
        warn(
            "These look like single cells. Those of one donor are not independent replicates, so the p-values will be "
            f"far too small. Name the replicates with {option('sample_key')}, and their cells are pooled first."
        )
    for key, entry in inferred(source.adata).items():
        if key in tested:
            warn(
                f"The groups in {key!r} were inferred from the values, by {entry['call']}, so they differ by "
                "construction. Rank their markers by this test, and do not report its p-values."
            )


def check_modelled(
    source: Input, hypothesis: Hypothesis, table: pd.DataFrame, cells: pd.DataFrame, pooled: bool
) -> None:
    """Refuse corrected values, unless the model adjusts for each effect that was taken out of them.

    The rows of a batch share the error of its correction, and have lost the differences between batches that the
    error should be judged by.
    """
    adata, level = source.adata, cells["level"]
    if not (effects := removed_from(adata, source.slot)):
        return
    terms = [term for term in hypothesis.terms if not hypothesis.is_tested(term)]
    factors = [number_rows(table[list(term.variables)])[cells["pattern"]] for term in terms if term.factor]
    pools = cells.drop_duplicates(["level", "group", "sample"]).groupby("level", observed=True)
    if pooled and all(is_paired(own) for _, own in pools):
        factors.append(cells["sample"].cat.codes.to_numpy())
    for names in effects:
        if any(set(names) == set(term.variables) for term in terms):
            continue
        if all(name in adata.obs.columns for name in names):
            codes = pd.DataFrame({name: read_labels(adata, name, "batch_key").codes for name in names}).loc[level.index]
            nested = (codes.groupby([level, one], observed=True).nunique() == 1 for one in (level, *factors))
            if any(constant.all(axis=None) for constant in nested):
                continue
        before = origin(adata, source.slot)
        where = "" if before == source.slot else f", which {option('use', str(before))} reads"
        keep = " If the groups can be compared within it, adding it to the model will do too." * (len(names) == 1)
        raise ValueError(
            f"The values in {str(source.slot)!r} were corrected for {listing(names)}, which the model does not adjust "
            f"for, and that gives false discoveries. Test the uncorrected values{where}.{keep}"
        )
