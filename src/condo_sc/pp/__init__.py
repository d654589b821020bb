"""Preprocessing: correct batches, integrate them, or map them onto a reference."""

from typing import TYPE_CHECKING

from .._utils.lazy import exports

if TYPE_CHECKING:
    from ._correct import apply, correct, fit
    from ._integrate import integrate
    from ._log_cpm import log_cpm
    from ._log_intensities import log_intensities
    from ._map_query import map_query
    from ._match import match

__all__ = ["apply", "correct", "fit", "integrate", "log_cpm", "log_intensities", "map_query", "match"]
__getattr__, __dir__ = exports(
    __name__,
    {
        "apply": "_correct:apply",
        "correct": "_correct:correct",
        "fit": "_correct:fit",
        "integrate": "_integrate:integrate",
        "log_cpm": "_log_cpm:log_cpm",
        "log_intensities": "_log_intensities:log_intensities",
        "map_query": "_map_query:map_query",
        "match": "_match:match",
    },
)
