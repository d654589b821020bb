"""Whether a design can be corrected, and whether the correction worked."""

from ._evaluate import evaluate
from ._overlap import overlap

__all__ = ["evaluate", "overlap"]
