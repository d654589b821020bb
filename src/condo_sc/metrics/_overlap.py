"""The table of batches against levels of the confounders."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._anndata.columns import check_anndata, read_batches, read_confounders, select_cells
from .._correction.correction import Correction, read_record
from .._design.design import Design, build_design
from .._design.labels import as_list
from .._design.overlap import overlap_table
from .._fit.options import Options
from .._utils.messages import listing
from ._pair import require_batches


def overlap(
    adata: AnnData | Correction,
    batch_key: str | None = None,
    confounder_keys: str | Sequence[str] | None = None,
    source: Any = None,
    target: Any = None,
    *,
    key: str | None = None,
    fit_on: Any = None,
    model: str = "auto",
    prior: str = "product",
    kernel: Callable[..., Any] | None = None,
) -> pd.DataFrame:
    """Which batches hold which levels of the confounders, and how much each level weighs in the correction.

    It reads only ``obs``, and it also describes a design that :func:`condo_sc.pp.correct` refuses.

    Parameters
    ----------
    adata
        The data, or a correction.
    batch_key, confounder_keys, source, target, fit_on, model, prior, kernel
        As for :func:`condo_sc.pp.correct`. Without `batch_key`, the table is that of the recorded correction.
    key
        Which record to read, where there are several.

    Returns
    -------
    DataFrame
        One row for each batch and level that has cells or weight, the target first.

        ``batch``, ``level``
            A level is a combination of categories; continuous confounders are cut into a few ranges.
        ``n_cells``
            Cells that the fit can learn from.
        ``weight``
            The level's share in the comparison of this batch with the others. A source's weights sum to one, and the
            target's are the sources' average.
        ``role``
            ``"target"``, ``"source"``, or ``"unlinked"`` for a batch that cannot be corrected, because no chain of
            shared levels leads from it to the target.

    Examples
    --------
    >>> import condo_sc as cs
    >>> table = cs.metrics.overlap(cs.datasets.bladderbatch(), "batch", "cancer", target="5")
    >>> counts = table.pivot(index="batch", columns="level", values="n_cells")
    """
    options = Options(model=model, prior=prior, kernel=kernel)
    return tabulate(adata, batch_key, confounder_keys, source, target, key, fit_on, options)[0]


def tabulate(
    adata: AnnData | Correction,
    batch_key: str | None,
    confounder_keys: str | Sequence[str] | None,
    source: Any,
    target: Any,
    key: str | None,
    fit_on: Any,
    options: Options,
) -> tuple[pd.DataFrame, Design | None]:
    """The table, and the design behind it unless it was read from a record."""
    if not isinstance(adata, Correction):
        check_anndata(adata)
    if batch_key is None or isinstance(adata, Correction):
        if any(value is not None for value in (batch_key, confounder_keys, source, target, fit_on)):
            raise ValueError(
                "A recorded overlap takes no description of the design. To lay out another, pass the AnnData with "
                "batch_key and confounder_keys."
            )
        correction = read_record(adata, key)
        require_batches(correction, "The overlap")
        table = correction.overlap
        return table.assign(role=np.where(table["batch"] == correction.target, "target", "source")), None

    batches = read_batches(adata, batch_key, (source, target))
    confounders = read_confounders(adata, confounder_keys, batch_key, verbatim=options.kernel is not None)
    cells = select_cells(adata, fit_on)
    usable = confounders.notna().all(axis=1).to_numpy() & (True if cells is None else cells)
    asked = batches.labels if source is None else [batches.labels[batches.find(s, "source")] for s in as_list(source)]
    labelled = [label for i, label in enumerate(batches.labels) if usable[batches.codes == i].any()]
    empty = [label for label in asked if label not in labelled]
    if empty and len(labelled) > 1 and len(empty) < len(asked):
        if target is not None and (label := batches.labels[batches.find(target, "target")]) in empty:
            raise ValueError(f"No cell of the target {label!r} can be learned from. Choose from {listing(labelled)}.")
        batches = batches.among(labelled)
        source = source if source is None else [label for label in asked if label in labelled]
    design = build_design(batches, confounders, source, target, options.layout, fit_on=cells)

    table = overlap_table(design)
    if empty:
        blank = pd.DataFrame({"batch": empty, "level": table["level"].iloc[0], "n_cells": 0, "weight": 0.0})
        table = pd.concat([table, blank], ignore_index=True)
    linked = table["batch"].isin([design.batches[batch] for joined in design.rounds for batch in joined])
    table["role"] = np.select([table["batch"] == design.batches[0], linked], ["target", "source"], "unlinked")
    # Unlinked batches may share levels with each other, which teaches nothing about the target.
    table.loc[table["role"] == "unlinked", "weight"] = 0.0
    return table, design
