"""The level of some well detected genes, which shows how cells were normalised where their values do not say."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .._matrix.moments import Moments
from .._stats.genes import top_genes
from .evidence import Evidence
from .summary import FEWEST_STORED

# A profile has this many genes, and fewer when there are many batches.
_MOST_GENES, _FEWEST_GENES, _MOST_ENTRIES = 256, 48, 4096
# With more zeros than this, values are taken to be logged counts.
_ZEROS_OF_COUNTS = 0.05
ANY_BATCH = ""


class Profile(NamedTuple):
    """Of each gene: the share of values that are not zero, and their mean and standard deviation."""

    rate: np.ndarray
    mean: np.ndarray
    sd: np.ndarray

    @classmethod
    def of(cls, moments: Moments, sizes: np.ndarray) -> "Profile":
        """Of some groups of these `sizes` together."""
        whole = moments.merged(np.zeros(len(sizes), int), 1)
        nonzero, n_values = whole.nonzero[0], sizes.sum() - whole.missing[0]
        return cls(nonzero / np.maximum(n_values, 1), whole.mean[0], np.sqrt(whole.m2[0] / np.maximum(nonzero - 1, 1)))

    @classmethod
    def of_batch(cls, evidence: Evidence, batch: int, genes: np.ndarray) -> "Profile":
        return cls.of(evidence.totals[batch : batch + 1].take(genes), evidence.design.sizes[[batch]].sum(axis=1))

    @classmethod
    def of_rows(cls, rows: np.ndarray) -> "Profile":
        known = np.isfinite(rows)
        values = np.where(known, rows, 0)
        nonzero, first = np.count_nonzero(values, axis=0), np.abs(values).argmax(axis=0, keepdims=True)
        # Working about one of its values keeps a constant gene exactly constant.
        pivot = np.take_along_axis(values, first, axis=0)[0]
        steps = (values - pivot) * (values != 0)
        offset = steps.sum(axis=0) / np.maximum(nonzero, 1)
        variance = np.abs(np.einsum("cg,cg->g", steps, steps) - nonzero * offset**2) / np.maximum(nonzero - 1, 1)
        return cls(nonzero / np.maximum(known.sum(axis=0), 1), pivot + offset, np.sqrt(variance))

    def take(self, genes: np.ndarray) -> "Profile":
        return Profile(*(part[genes] for part in self))

    @property
    def of_counts(self) -> bool:
        """Whether undetected values are at zero and common, as in logged counts."""
        return bool(self.rate.mean() < 1 - _ZEROS_OF_COUNTS and self.mean.min() >= 0)

    @property
    def height(self) -> float:
        """The root mean square of the values that are not zero."""
        return float(np.sqrt(self.rate @ (self.mean**2 + self.sd**2) / self.rate.sum()))

    def stored(self, n_cells: float) -> dict[str, Any]:
        """In a form that JSON takes, without the genes of which it would show single values."""
        shown = self.rate * n_cells > FEWEST_STORED - 0.5
        return {name: [float(f"{value:.4g}") for value in part * shown] for name, part in self._asdict().items()}


def best_detected(rate: np.ndarray, n_batches: int = 1) -> np.ndarray:
    return top_genes(rate, int(np.clip(_MOST_ENTRIES // n_batches, _FEWEST_GENES, _MOST_GENES)))


def is_of_counts(evidence: Evidence) -> bool:
    return not evidence.negative and evidence.zero_share > _ZEROS_OF_COUNTS


def remember(evidence: Evidence, names: pd.Index) -> dict[str, Any]:
    """The profile of each source of a fit."""
    design, floor = evidence.design, evidence.floor
    genes, sources = best_detected(evidence.totals.nonzero.sum(axis=0), len(design.batches)), {}
    for source in range(1, len(design.batches)):
        entry = Profile.of_batch(evidence, source, genes).stored(design.sizes[source].sum())
        if floor is not None:
            entry |= {"floor": floor.height[source, evidence.columns[genes]].tolist(), "tolerance": floor.tolerance}
        sources[design.batches[source]] = entry
    known = names[evidence.columns[genes]].astype(str).tolist()
    return {"genes": known, "counts": is_of_counts(evidence), "sources": sources}


def remember_rows(rows: np.ndarray, names: pd.Index) -> list[dict[str, Any]]:
    """One profile for all batches, if the rows are logged counts. No other kind is alike in every batch."""
    profile = Profile.of_rows(rows)
    genes = best_detected(profile.rate)
    sources = {ANY_BATCH: profile.take(genes).stored(len(rows))}
    return [{"genes": names[genes].astype(str).tolist(), "counts": True, "sources": sources}] * profile.of_counts
