"""Whether new cells are on the scale of those that a correction was learned from."""

from typing import Any

import numpy as np
import pandas as pd

from .._checks.floors import rounding_error
from .._checks.normalisation import Profile, contrast, contrast_totals, fixed_total
from .._checks.values import raw_counts
from .._correction.correction import Correction
from .._matrix import Matrix
from .._matrix.disk import OnDisk
from .._stats.sample import spread_over_batches
from .._utils.messages import either, listing, warn

_SAMPLED_CELLS, _CELLS_PER_BATCH = 48, 4
_FEWEST_VALUES = 20


def check_new_values(matrix: Matrix, correction: Correction, sources: np.ndarray) -> None:
    """Warn if a few cells of each source were plainly not normalised as the fitted ones were.

    A dask array goes unchecked, since applying a correction computes none of it.
    """
    if (matrix.lazy and not isinstance(matrix, OnDisk)) or correction.options["transform_type"] == "counts":
        return
    n_batches = int(np.count_nonzero(np.bincount(sources + 1)[1:]))
    # The first cells of each batch lie together in a file.
    early = pd.Series(sources).groupby(sources).cumcount().to_numpy() < 20 * _SAMPLED_CELLS
    cells = spread_over_batches(np.where(early, sources, -1), max(_SAMPLED_CELLS, _CELLS_PER_BATCH * n_batches))
    values, found, advice = matrix.rows(cells), {}, ""
    if correction._notes.get("normalisation", {}).get("method") == "log_cpm":
        advice = either("run cs.pp.log_cpm(adata, like=correction) first", "pass --log-cpm, as the fit did")
    for source in np.unique(sources[cells]):
        label, own = correction.sources[source], values[sources[cells] == source]
        profiles = [profile for profile in correction._notes.get("profile", ()) if label in profile["sources"]]
        floored = any("floor" in profile["sources"][label] for profile in profiles)
        if plain := _plainly_wrong(own, correction.options["nonnegative"] and not floored, advice):
            warn(plain)
            return
        differences = [_contrast(own, correction.genes, profile, label) for profile in profiles]
        if differences and all(differences):
            found[label] = differences[0]
    if found:
        warn(
            f"The cells of batch {listing(found)} seem to be normalised otherwise than those of the fit: "
            f"{next(iter(found.values()))}. The correction holds only on the fit's scale, so use the same size factor, "
            "logarithm, pseudocount and scaling. If the cells are of a kind that the fit hardly saw, ignore this."
        )


def _plainly_wrong(values: np.ndarray, nonnegative: bool, advice: str) -> str | None:
    """What needs no profile, which the files of release 0.1.0 lack."""
    values = values[np.isfinite(values) & (values != 0)]
    if nonnegative and (values < -rounding_error(values)).any():
        return (
            "These cells have negative values, which this correction floors at zero. Apply it to values that are "
            "normalised as the fitted ones were, before any scaling or centring."
        )
    whole = len(values) >= _FEWEST_VALUES and values.min() > 0 and values.max() > 1 and not (values % 1).any()
    return raw_counts(advice) if whole else None


def _contrast(values: np.ndarray, genes: pd.Index, profile: dict[str, Any], label: str) -> str | None:
    entry, first = profile["sources"][label], np.flatnonzero(~genes.duplicated())
    names = pd.Index(profile["genes"])
    columns = genes[first].astype(str).get_indexer(names)
    known = (columns >= 0) & ~names.isin(genes[genes.duplicated()])
    usual = Profile(*(np.array(entry[name])[known] for name in Profile._fields))
    if how := contrast_totals(fixed_total(values), entry["total"]):
        return how
    values = values[:, first[columns[known]]]
    if "floor" in entry:
        values = values - np.array(entry["floor"])[known]
        values[np.abs(values) <= entry["tolerance"]] = 0
        expected = np.isfinite(values).sum(axis=0) @ (1 - usual.rate)
        if expected > _FEWEST_VALUES and np.count_nonzero(values == 0) < expected / 10:
            return "their undetected values are not at the floor that the fit found"
    return contrast(Profile.of_values(values), usual, profile["counts"])
