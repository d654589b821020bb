"""Whether the values are on a scale that a correction suits."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from .._summary.evidence import Evidence
from .._utils.messages import either, listing, option, warn
from .._values.recognise import kind_of, recognise
from .._values.values import AMOUNTS, Kind, Values

_WHY_NOT = {
    Kind.COUNTS: "This map suits log-normalised values.",
    Kind.UNLOGGED: "Batch effects multiply such values, and a few large ones decide the fit.",
    Kind.PROPORTIONS: "A scale and a shift keep neither their range nor their sum.",
}


def check_values(values: Values, evidence: Evidence, stated: Values, of_genes: bool) -> bool:
    """Say if the batches hold one kind of values. Of other features than genes, only counts are remarked on."""
    mixed = None
    if of_genes:
        # A batch that has no cell in the sample is judged by its genes' largest values.
        rows = ((name, evidence.rows_of(batch), batch) for batch, name in enumerate(evidence.design.batches))
        largest = evidence.totals.largest
        mixed = find_mixture({name: own if len(own) else largest[[b]].astype(float) for name, own, b in rows}, stated)
    if mixed and mixed.sure:
        raise ValueError(mixed.message)
    if mixed:
        warn(f"{mixed.message} If that batch is only in other units, which a scale undoes, ignore this.")
    elif values.kind in _WHY_NOT and (of_genes or (values.whole and values.kind in AMOUNTS)):
        warn(f"The values are {values}. {_WHY_NOT[values.kind]} {values.way_to_logs}")
    elif of_genes and values.holes:
        warn(holes())
    return mixed is None


class Mixture(NamedTuple):
    message: str
    sure: bool
    """Whether the values show that they are reads, and so not merely in different units."""


def find_mixture(rows: Mapping[str, np.ndarray], stated: Values) -> Mixture | None:
    """Whether some batches are logged and some are not, given a few `rows` of each."""
    kinds = {name: kind_of(own, stated) for name, own in rows.items()}
    unlogged = [name for name, kind in kinds.items() if kind in AMOUNTS]
    logged = [name for name, kind in kinds.items() if kind in (Kind.LOGS, Kind.SCALED)]
    if not (unlogged and logged):
        return None
    amounts, logs = recognise(rows[unlogged[0]]), recognise(rows[logged[0]])
    message = (
        f"The values of batch {listing(unlogged)} are {amounts}, and those of {listing(logged)} are {logs}. Normalise "
        "and log every batch alike, from the raw values."
    )
    return Mixture(message, bool(amounts.whole or amounts.size or logs.base))


def holes() -> str:
    return (
        "Some values are zero, or one low constant, far below all others, so they probably mean missing. As "
        "measurements they distort the result. Set them to NaN, which is ignored and left in place"
        f"; {either('cs.pp.log_intensities', '--log-intensities')} does so as it takes logarithms."
    )


def warn_of_stray_negatives() -> None:
    warn(
        "A few values are negative, in data whose undetected values are zero. They are taken for rounding error, and "
        f"corrected values are floored at 0. Set them to 0, or pass {option('nonnegative', False)} if they are real."
    )
