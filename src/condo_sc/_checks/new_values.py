"""Whether new cells are on the scale of those that a correction or a reference was learned from.

What is sure is refused, since the result would be wrong. What could also be biology draws a warning.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from .._matrix.memory import InMemory
from .._matrix.operation import Assignment, Form, Operation
from .._summary.profile import ANY_BATCH, Profile, best_detected
from .._summary.summary import Summary
from .._utils.messages import either, listing, warn
from .._values.recognise import logarithm_of, recognise, rounding_error
from .._values.values import AMOUNTS, SAME_SIZE, Kind, Values
from .normalisation import Contrast, contrast

_GUARDED_CELLS, _FEWEST_VALUES = 8, 20
# No batch effect multiplies all logarithms by this.
_OTHER_HEIGHT = 4.0


class OtherValuesError(ValueError):
    """New cells were surely normalised otherwise."""


def require_alike(values: Values, usual: Values, who: str, owner: str, same_size: float = SAME_SIZE) -> None:
    """`owner` is "correction" or "reference"."""
    if how := values.conflict(usual, same_size):
        report_contrast(Contrast(how, sure=True), usual, who, owner)


def report_contrast(found: Contrast, usual: Values, who: str, owner: str) -> None:
    text = f"normalised otherwise than those that the {owner} was made from: {found.how}. {_advice(usual, owner)}"
    if found.sure:
        raise OtherValuesError(f"The values of {who} are {text}")
    warn(f"The values of {who} seem to be {text} If they are of a kind of cell that it hardly saw, ignore this.")


def _advice(usual: Values, owner: str) -> str:
    if usual.normalisation.get("method") == "log_cpm":
        return either(f"Run cs.pp.log_cpm(adata, like={owner}) on their counts.", "Pass their counts, with --log-cpm.")
    if usual.kind is Kind.COUNTS:
        return "It takes raw counts."
    if usual.size and usual.base and usual.floor == 0:
        base = "" if math.isclose(usual.base, math.e) else f", base={usual.base:g}"
        return (
            f"Run sc.pp.normalize_total(adata, target_sum={usual.size:g}) and sc.pp.log1p(adata{base}) on their counts."
        )
    return "Use the same size factor, logarithm, pseudocount and scaling."


def check_new_values(
    rows: Mapping[str, np.ndarray],
    genes: pd.Index,
    stated: Values,
    usual: Values,
    profiles: Sequence[Mapping[str, Any]],
    nonnegative: bool,
) -> None:
    """`rows` are a few cells of each batch, and `usual` and `profiles` describe those of the fit."""
    doubts, found = [], {}
    for label, own in rows.items():
        values = recognise(own, stated)
        # Too few cells to show their spread: genes that were scaled without centring have lost their whole reads.
        if stated.kind is Kind.SCALED and usual.size and len(own) > 2 and not logarithm_of(own).base:
            values = Values(Kind.SCALED)
        require_alike(values, usual, f"batch {label!r}" if len(rows) > 1 else "these cells", "correction")
        known = [
            (one, one["sources"][name]) for one in profiles for name in (label, ANY_BATCH) if name in one["sources"]
        ]
        if values.kind in AMOUNTS and usual.kind is Kind.OTHER and not known and own.size >= _FEWEST_VALUES:
            doubts.append(f"The values are {values}. {values.way_to_logs} If the fit's were like them, ignore this.")
        elif nonnegative and not any("floor" in entry for _, entry in known) and (own < -rounding_error(own)).any():
            doubts.append(
                "These cells have negative values, which this correction floors at zero. Apply it to values that are "
                "normalised as the fitted ones were, before any scaling or centring."
            )
        elif known:
            # A batch that was fitted in several levels need look like only one of them.
            differences = [_contrast(own, genes, profile, entry, usual.base) for profile, entry in known]
            if None not in differences:
                found[label] = min(filter(None, differences), key=lambda one: one.sure)
    if doubts:
        warn(doubts[0])
    elif found:
        report_contrast(max(found.values(), key=lambda one: one.sure), usual, f"batch {listing(found)}", "correction")


def _contrast(
    rows: np.ndarray, genes: pd.Index, profile: Mapping[str, Any], entry: Mapping[str, Any], base: float | None
) -> Contrast | None:
    single = np.flatnonzero(~genes.duplicated(keep=False))
    columns = genes[single].astype(str).get_indexer(pd.Index(profile["genes"]))
    known = (columns >= 0) & (np.array(entry["rate"]) > 0)
    usual, rows = (
        Profile(*(np.array(entry[name]) for name in Profile._fields)).take(known),
        rows[:, single[columns[known]]],
    )
    if "floor" in entry:
        rows = rows - np.array(entry["floor"])[known]
        rows[np.abs(rows) <= entry["tolerance"]] = 0
        expected = np.isfinite(rows).sum(axis=0) @ (1 - usual.rate)
        if expected > _FEWEST_VALUES and np.count_nonzero(rows == 0) < expected / 10:
            return Contrast("their undetected values are not at the floor that the fit found")
    found = contrast(Profile.of_rows(rows), usual, profile["counts"], base)
    # Above a floor of its own, a gene's unit is not that of a logarithm.
    return found._replace(sure=False) if found and "floor" in entry else found


@dataclass(frozen=True)
class Guarded(Operation):
    """A map that checks a few cells of each block as it is computed, for values that do not exist until then."""

    inner: Operation
    usual: Values
    stated: Values

    def result(self, given: Form) -> Form:
        return self.inner.result(given)

    def apply(self, block: InMemory, cells: Assignment) -> Any:
        rows = block.rows(np.flatnonzero(cells.source >= 0)[:_GUARDED_CELLS])
        require_alike(recognise(rows, self.stated), self.usual, "these cells", "correction")
        return self.inner.apply(block, cells)


def check_query(query: Summary, reference: Summary, batches: Sequence[str], usual: Values) -> None:
    """Compare each batch of a query, which is a group of its summary, with a reference on the genes that both have."""
    known = Profile.of(reference.moments, reference.sizes)
    genes, found = best_detected(known.rate), dict[str, Contrast]()
    for batch, label in enumerate(batches):
        own = Profile.of(query.moments[batch : batch + 1], query.sizes[[batch]])
        if not own.rate.any():
            raise ValueError(
                f"Batch {label!r} has nothing but zeros and NaN in the reference's genes. Leave those cells out."
            )
        if known.of_counts and (difference := contrast(own.take(genes), known.take(genes), True, usual.base)):
            # A query of another protocol may look a little like that, and has a fit of its own.
            found |= {label: difference} if difference.sure else {}
        elif abs(np.log(ratio := own.height / known.height)) > np.log(_OTHER_HEIGHT):
            found[label] = Contrast(f"they are about {ratio:.2g} times the size")
    if found:
        report_contrast(max(found.values(), key=lambda one: one.sure), usual, f"batch {listing(found)}", "reference")
