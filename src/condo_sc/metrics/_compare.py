"""Several methods' results, scored on the same cells."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._anndata.columns import check_anndata
from .._anndata.slots import Slot
from .._correction.correction import read_record
from .._design.labels import as_list
from .._store.records import records
from ._cells import choose_cells
from ._pair import Pair, find_pair
from ._refit import as_they_are, refitted
from ._sample import Sample
from ._tally import tally

UNCORRECTED = "uncorrected"
_CHECKED_CELLS = 20


def compare(
    adata: AnnData,
    results: Mapping[str, Any] | Sequence[Any],
    batch_key: str | None = None,
    confounder_keys: str | Sequence[str] | None = None,
    *,
    before: Any = None,
    target: Any = None,
    cv: int | None = 3,
    max_cells: int | None = 4000,
    rng: int | np.random.Generator | None = 0,
) -> pd.DataFrame:
    """Score several methods' results side by side, on the same cells.

    A result that this package recorded is fitted again without each fold. Others cannot be, so they are scored as they
    are, on the same folds, and marked. That flatters any of them that saw the labels.

    Parameters
    ----------
    adata
        Cells or samples by genes, holding every result.
    results
        Where each is, as in ``{"ConDo": "layers.condo", "Harmony": "obsm.X_harmony"}``. A list names them by key.
    batch_key, confounder_keys, before, target, cv, max_cells, rng
        As for :func:`evaluate`. The first result that has a record supplies the defaults.

    Returns
    -------
    DataFrame
        A row for each method, after one for the uncorrected values. The columns are the overall scores of
        :func:`evaluate`, with ``gap_left``, the gap after over the gap before, in place of the gap. ``cross_validated``
        says which were. :func:`condo_sc.pl.compare` draws it.

    Examples
    --------
    >>> import condo_sc as cs
    >>> adata = cs.datasets.simulate(600, 100)
    >>> cs.pp.correct(adata, "batch", "cell_type", target="v1", key_added="condo")
    >>> table = cs.metrics.compare(adata, {"ConDo": "layers.condo", "Truth": "layers.truth"})
    """
    check_anndata(adata)
    slots = _named(results)
    outputs = {entry["output"]: name for name, entry in records(adata).items()}
    if recorded := [outputs[str(slot)] for slot in slots.values() if str(slot) in outputs]:
        correction = read_record(adata, recorded[0])
        batch_key = correction.batch_key if batch_key is None else batch_key
        confounder_keys = correction.confounder_keys if confounder_keys is None else confounder_keys
    pairs = {
        name: find_pair(adata, batch_key, confounder_keys, before, str(slot), None) for name, slot in slots.items()
    }
    first = next((pair for pair in pairs.values() if pair.correction), next(iter(pairs.values())))
    # All are measured against one before, so that the rows can be compared.
    cells = choose_cells(first, None, target, max_cells, cv if recorded else None, np.random.default_rng(rng))
    baseline, folded = first.before.sample(cells.index), {UNCORRECTED: False}
    rows: dict[str, pd.Series] = {}
    mixed = len({slot.embedding for slot in (first.before.slot, *slots.values())}) > 1
    for name, pair in pairs.items():
        folded[name] = bool(cv and pair.correction)
        if folded[name]:
            own = baseline if pair.before.slot == first.before.slot else pair.before.sample(cells.index)
            results_by_fold = [after for _, _, after in refitted(pair, cells, own, True, {})]
            folds = as_they_are(cells, baseline, baseline)
            versions = [(held, early, late) for (held, early, _), late in zip(folds, results_by_fold, strict=True)]
        else:
            versions = list(as_they_are(cells, baseline, _finished(pair, cells.index, baseline.counts)))
        scores = tally(versions, cells, mixed).overall
        scores.loc["gap"] /= scores.loc["gap", "before"] or np.nan
        rows[UNCORRECTED] = rows.get(UNCORRECTED, scores["before"]).fillna(scores["before"])
        rows[name] = scores["after"]
    table = pd.DataFrame(rows).T.rename(columns={"gap": "gap_left"}).rename_axis("method")
    return table.assign(coverage=cells.n_covered / adata.n_obs, cross_validated=pd.Series(folded))


def _named(results: Any) -> dict[str, Slot]:
    if isinstance(results, Mapping):
        slots = {str(name): Slot.parse(place, "results") for name, place in results.items()}
    else:
        listed = [Slot.parse(place, "results") for place in as_list(results)]
        distinct = len({slot.key for slot in listed}) == len(listed)
        slots = {slot.key if distinct and slot.key else str(slot): slot for slot in listed}
    if not slots or UNCORRECTED in slots:
        raise ValueError(
            f"results must name one result or more, as in {{'ConDo': 'layers.condo'}}. A row {UNCORRECTED!r} is added."
        )
    return slots


def _finished(pair: Pair, cells: np.ndarray, counts: bool) -> Sample:
    """Another method's values. Beside a correction of counts, its counts are put on the same scale."""
    assert pair.after is not None
    sample = pair.after.sample(cells)
    if counts and not sample.counts and not sample.embedding:
        values = sample[:_CHECKED_CELLS].dense()
        return replace(sample, counts=bool(((values >= 0) & (values % 1 == 0)).all()))
    return sample
