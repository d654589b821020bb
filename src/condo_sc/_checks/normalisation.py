"""Whether two sets of cells were normalised alike: a fit's batches, or its cells and new ones."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .._matrix.floor import Lowered
from .._stats.genes import top_genes
from .._utils.messages import listing, warn
from .evidence import Evidence

# A profile has this many genes, and fewer when there are many batches.
_MOST_GENES, _FEWEST_GENES, _MOST_ENTRIES = 256, 48, 4096
_FEWEST_COMPARED = 5
# With more zeros than this, values are taken to be logged counts.
_ZEROS_OF_COUNTS = 0.05
# A shallower protocol raises the detected values and leaves their total alone, and biology does the reverse. Only
# normalisation moves both; these are natural logarithms.
_OTHER_HEIGHT, _OTHER_TOTAL = 0.7, 1.3
# Totals that are the same in every cell were set by normalisation, and may differ by this factor at most.
_OTHER_FIXED_TOTAL = 1.3
# Standard deviations by which the median gene must move, in data without zeros.
_OTHER_PLACE = 3
_BASE_RATIOS = np.log([1 / np.log(2), np.log(10), np.log2(10)])


class Profile(NamedTuple):
    """Of each gene: the share of values that are not zero, and their mean and standard deviation."""

    rate: np.ndarray
    mean: np.ndarray
    sd: np.ndarray

    @classmethod
    def of_batch(cls, evidence: Evidence, batch: int, genes: np.ndarray) -> "Profile":
        totals = evidence.totals[batch : batch + 1].take(genes)
        variance = totals.m2[0] / np.maximum(totals.nonzero[0] - 1, 1)
        return cls(evidence.rate[batch, genes], totals.mean[0], np.sqrt(variance))

    @classmethod
    def of_values(cls, values: np.ndarray) -> "Profile":
        detected = pd.DataFrame(np.where(np.isfinite(values) & (values != 0), values, np.nan))
        rate = detected.count() / np.maximum(np.isfinite(values).sum(axis=0), 1)
        return cls(*(part.fillna(0).to_numpy() for part in (rate, detected.mean(), detected.std())))

    @property
    def total(self) -> float:
        """A cell's sum before ``log1p``, roughly."""
        return float(self.rate @ np.expm1(np.clip(self.mean + np.minimum(self.sd**2 / 2, 1), 1e-9, 100)))


def fixed_total(values: np.ndarray) -> float:
    """What each of these cells summed to before ``log1p``, if that is the same for all; otherwise 0."""
    totals = np.expm1(np.clip(values, 0, 100)).sum(axis=1)
    totals = totals[totals > 0]
    return float(totals.mean()) if len(totals) > 2 and np.ptp(totals) < 1e-3 * totals.mean() else 0.0


def contrast_totals(own: float, usual: float) -> str | None:
    if min(own, usual) > 0 and max(own / usual, usual / own) > _OTHER_FIXED_TOTAL:
        return f"each cell sums to {own:,.0f} before the logarithm, against {usual:,.0f}"
    return None


def contrast(own: Profile, usual: Profile, counts: bool) -> str | None:
    """How `own` differs, if normalisation is the likely cause. `counts` says that `usual` is of logged counts."""
    both = (own.rate > 0) & (usual.sd > 0)
    if both.sum() < _FEWEST_COMPARED:
        return None
    step = (own.mean - usual.mean)[both]
    if counts:
        height = np.median(step)
        apart = abs(height) > _OTHER_HEIGHT and np.sign(height) * np.log(own.total / usual.total) > _OTHER_TOTAL
    else:
        z = step / usual.sd[both]
        apart = abs(np.median(z)) > _OTHER_PLACE or np.median(np.abs(z)) > 2 * _OTHER_PLACE
    return _typical_values(own, usual, both) if apart else None


def _contrast_bases(own: Profile, usual: Profile) -> str | None:
    """Whether means and deviations alike differ by the factor between two bases of the logarithm."""
    both = (np.minimum(own.mean, usual.mean) > 0) & (np.minimum(own.sd, usual.sd) > 0)
    if both.sum() < _FEWEST_COMPARED:
        return None
    means, spreads = (np.log(mine[both] / theirs[both]) for mine, theirs in zip(own[1:], usual[1:], strict=True))
    factor = np.median(means)
    alike = np.median(np.abs(means - factor)) < 0.1 and abs(np.median(spreads) - factor) < 0.25
    return _typical_values(own, usual, both) if alike and np.abs(abs(factor) - _BASE_RATIOS).min() < 0.06 else None


def _typical_values(own: Profile, usual: Profile, genes: np.ndarray) -> str:
    return f"well detected genes lie near {np.median(own.mean[genes]):.3g}, against {np.median(usual.mean[genes]):.3g}"


def check_batches_alike(evidence: Evidence) -> None:
    """Warn of sources with another size factor or base of the logarithm than the target's."""
    design, genes = evidence.design, _best_detected(evidence)
    batch, counts = design.cell_batch[evidence.cells], _is_of_counts(evidence)
    usual, total = Profile.of_batch(evidence, 0, genes), fixed_total(evidence.values[batch == 0])
    found = {}
    for source in range(1, len(design.batches)):
        own = Profile.of_batch(evidence, source, genes)
        how = contrast_totals(fixed_total(evidence.values[batch == source]), total)
        if how := how or (contrast(own, usual, True) if counts else _contrast_bases(own, usual)):
            found[design.batches[source]] = how
    if found:
        first, how = next(iter(found.items()))
        warn(
            f"Batch {listing(found)} seems to be normalised otherwise than {design.batches[0]!r}, with another size "
            f"factor or base of the logarithm: in {first!r}, {how}. A correction undoes that only roughly. Normalise "
            "all batches together, from the raw values."
        )


def remember(evidence: Evidence, features: pd.Index) -> dict[str, Any]:
    """The sources' profiles, in a form that JSON takes. New cells are checked against them."""
    design, genes = evidence.design, _best_detected(evidence)
    batch, lowered = design.cell_batch[evidence.cells], evidence.matrix
    sources = {}
    for source in range(1, len(design.batches)):
        profile = Profile.of_batch(evidence, source, genes)
        entry: dict[str, Any] = {"total": float(f"{fixed_total(evidence.values[batch == source]):.3g}")}
        entry |= {name: [float(f"{value:.4g}") for value in part] for name, part in profile._asdict().items()}
        if isinstance(lowered, Lowered):
            entry |= {"floor": lowered.floor[source, evidence.columns[genes]].tolist(), "tolerance": lowered.tolerance}
        sources[design.batches[source]] = entry
    names = features[evidence.columns[genes]].astype(str).tolist()
    return {"genes": names, "counts": _is_of_counts(evidence), "sources": sources}


def _is_of_counts(evidence: Evidence) -> bool:
    return not evidence.negative and evidence.zero_share > _ZEROS_OF_COUNTS


def _best_detected(evidence: Evidence) -> np.ndarray:
    number = int(np.clip(_MOST_ENTRIES // len(evidence.summaries), _FEWEST_GENES, _MOST_GENES))
    return top_genes(evidence.totals.nonzero.sum(axis=0), number)
