"""Whether the values are on a scale that the method suits."""

from ..._utils.messages import warn
from ..method import Study

RAW_COUNTS = (
    "The values are all whole numbers, like raw counts. A scale and a shift suit log-normalised values: "
    "run sc.pp.normalize_total and sc.pp.log1p first."
)


def check_values(study: Study) -> None:
    seen = study.summaries[0].moments
    largest = max(part.mean.max() for one in study.summaries for part in (one.moments, one.outside))
    if not (seen.negative or seen.fractional or study.options.method.takes_counts) and largest > 1:
        warn(RAW_COUNTS)
