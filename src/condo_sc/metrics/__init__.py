"""Whether a design can be corrected, and whether the correction worked."""

from typing import TYPE_CHECKING

from .._utils.lazy import exports

if TYPE_CHECKING:
    from ._compare import compare
    from ._damage import Damage, damage
    from ._evaluate import evaluate
    from ._labels import labels
    from ._overlap import overlap

__all__ = ["Damage", "compare", "damage", "evaluate", "labels", "overlap"]
__getattr__, __dir__ = exports(
    __name__,
    {
        "Damage": "_damage:Damage",
        "compare": "_compare:compare",
        "damage": "_damage:damage",
        "evaluate": "_evaluate:evaluate",
        "labels": "_labels:labels",
        "overlap": "_overlap:overlap",
    },
)
