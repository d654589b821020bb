"""What makes the rows of a test less than independent, so that it would find too much."""

import pandas as pd

from .._anndata.columns import read_labels
from .._anndata.provenance import inferred, origin, removed_from
from .._anndata.reader import Input
from .._utils.messages import listing, option, warn
from .._values.values import Values


def check_independent(source: Input, values: Values, key: str, pooled: bool) -> None:
    if values.cells and not pooled:
        warn(
            "These look like single cells. Those of one donor are not independent replicates, so the p-values will be "
            f"far too small. Name the replicates with {option('sample_key')}, and their cells are pooled first."
        )
    if (entry := inferred(source.adata).get(key)) is not None:
        warn(
            f"The groups in {key!r} were inferred from the values, by {entry['call']}, so they differ by construction. "
            "Rank their markers by this test, and do not report its p-values."
        )


def check_modelled(source: Input, terms: pd.DataFrame, blocks: list[pd.Series], level: pd.Series) -> None:
    """Refuse corrected values, unless the model has a term for each effect that was taken out of them.

    The rows of a batch share the error of its correction, and have lost the differences between batches that the
    error should be judged by. `terms` and `blocks` are the tested rows' columns of the model, in each `level`.
    """
    adata = source.adata
    factors = [level, *blocks, *(term for _, term in terms.items() if term.dtype.kind != "f")]
    for names in removed_from(adata, source.slot):
        if len(names) == 1 and names[0] in terms:
            continue
        if all(name in adata.obs.columns for name in names):
            codes = pd.DataFrame({name: read_labels(adata, name, "batch_key").codes for name in names}).loc[level.index]
            if any((codes.groupby([level, one], observed=True).nunique() == 1).all(axis=None) for one in factors):
                continue
        before = origin(adata, source.slot)
        where = "" if before == source.slot else f", which {option('use', str(before))} reads"
        keep = f"If the groups can be compared within it, {option('covariate_keys', names[0])} will do too."
        raise ValueError(
            f"The values in {str(source.slot)!r} were corrected for {listing(names)}, which the model lacks, and that "
            f"gives false discoveries. Test the uncorrected values{where}. {keep if len(names) == 1 else ''}".rstrip()
        )
