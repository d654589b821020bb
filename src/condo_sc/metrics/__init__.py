"""Whether a design can be corrected, and whether the correction worked."""

from typing import TYPE_CHECKING

from .._utils.lazy import exports

if TYPE_CHECKING:
    from ._compare import compare
    from ._evaluate import evaluate
    from ._labels import labels
    from ._overlap import overlap

__all__ = ["compare", "evaluate", "labels", "overlap"]
__getattr__, __dir__ = exports(
    __name__,
    {
        "compare": "_compare:compare",
        "evaluate": "_evaluate:evaluate",
        "labels": "_labels:labels",
        "overlap": "_overlap:overlap",
    },
)
