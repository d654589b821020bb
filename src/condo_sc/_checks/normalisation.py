"""Whether two sets of cells were normalised alike, as far as the levels of their genes show."""

import math
from typing import NamedTuple

import numpy as np

from .._summary.evidence import Evidence
from .._summary.profile import Profile, best_detected, is_of_counts
from .._utils.messages import listing, warn
from .._values.recognise import BASES, logarithm_of

_FEWEST_COMPARED = 5
# A shallower protocol raises the detected values and leaves their total alone, and biology does the reverse. Only
# normalisation moves both. These are factors, and no tissue moves the total of its abundant genes by the last.
_OTHER_HEIGHT, _OTHER_TOTAL, _SURELY_OTHER_TOTAL = 2.0, 3.7, 10.0
# Standard deviations by which the median gene must move, in data without zeros.
_OTHER_PLACE = 3
_BASE_RATIOS = np.log([math.log(a) / math.log(b) for a in BASES for b in BASES if a > b])


class Contrast(NamedTuple):
    how: str
    sure: bool = False


def contrast(own: Profile, usual: Profile, counts: bool, base: float | None = None) -> Contrast | None:
    """How `own` differs, if normalisation is the likely cause. `counts` says that `usual` is of logged counts."""
    both, unit = (own.rate > 0) & (usual.sd > 0), math.log(base or math.e)
    if both.sum() < _FEWEST_COMPARED:
        return None
    step, how = (own.mean - usual.mean)[both], _typical_values(own, usual, both)
    if not counts:
        z = step / usual.sd[both]
        return Contrast(how) if abs(np.median(z)) > _OTHER_PLACE or np.median(np.abs(z)) > 2 * _OTHER_PLACE else None
    height, known = unit * np.median(step), usual.rate > 0
    total = (_total(own.take(known), unit) / _total(usual.take(known), unit)) ** np.sign(height)
    if abs(height) > math.log(_OTHER_HEIGHT) and total > _OTHER_TOTAL:
        return Contrast(how, bool(total > _SURELY_OTHER_TOTAL))
    return None


def _total(profile: Profile, unit: float) -> float:
    """A cell's sum before the logarithm, roughly."""
    logs = unit * profile.mean + np.minimum((unit * profile.sd) ** 2 / 2, 1)
    return float(profile.rate @ np.expm1(np.clip(logs, 1e-9, 100)))


def _contrast_bases(own: Profile, usual: Profile) -> Contrast | None:
    """Whether means and deviations alike differ by the factor between two bases of the logarithm."""
    both = (np.minimum(own.mean, usual.mean) > 0) & (np.minimum(own.sd, usual.sd) > 0)
    if both.sum() < _FEWEST_COMPARED:
        return None
    means, spreads = (np.log(mine[both] / theirs[both]) for mine, theirs in zip(own[1:], usual[1:], strict=True))
    factor = np.median(means)
    alike = np.median(np.abs(means - factor)) < 0.1 and abs(np.median(spreads) - factor) < 0.25
    between_bases = np.abs(abs(factor) - _BASE_RATIOS).min() < 0.06
    return Contrast(_typical_values(own, usual, both)) if alike and between_bases else None


def _typical_values(own: Profile, usual: Profile, genes: np.ndarray) -> str:
    return f"well detected genes lie near {np.median(own.mean[genes]):.3g}, against {np.median(usual.mean[genes]):.3g}"


def check_batches_alike(evidence: Evidence) -> bool:
    """Warn of sources with another size factor or base of the logarithm than the target's. Say if none has."""
    design, counts = evidence.design, is_of_counts(evidence)
    genes = best_detected(evidence.totals.nonzero.sum(axis=0), len(design.batches))

    usual, usual_values, found = Profile.of_batch(evidence, 0, genes), logarithm_of(evidence.rows_of(0)), {}
    for source in range(1, len(design.batches)):
        own = Profile.of_batch(evidence, source, genes)
        likely = contrast(own, usual, True, usual_values.base) if counts else _contrast_bases(own, usual)
        if how := logarithm_of(evidence.rows_of(source)).conflict(usual_values) or (likely and likely.how):
            found[design.batches[source]] = how
    if found:
        first, how = next(iter(found.items()))
        warn(
            f"Batch {listing(found)} seems to be normalised otherwise than {design.batches[0]!r}, with another size "
            f"factor or base of the logarithm: in {first!r}, {how}. A correction undoes that only roughly. Normalise "
            "all batches together, from the raw values."
        )
    return not found
