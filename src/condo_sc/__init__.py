"""Batch correction for scanpy that keeps the biology in which the batches differ."""

from typing import TYPE_CHECKING

from ._utils.lazy import exports
from ._utils.version import __version__ as __version__

if TYPE_CHECKING:
    from . import datasets, get, io, metrics, pl, pp, tl
    from ._correction.adapter import ConDoAdapter
    from ._correction.correction import Correction
    from ._reference.reference import Reference
    from ._report.report import report

__all__ = ["ConDoAdapter", "Correction", "Reference", "datasets", "get", "io", "metrics", "pl", "pp", "report", "tl"]
__getattr__, __dir__ = exports(
    __name__,
    {
        "ConDoAdapter": "_correction.adapter:ConDoAdapter",
        "Correction": "_correction.correction:Correction",
        "Reference": "_reference.reference:Reference",
        "report": "_report.report:report",
        "datasets": "datasets",
        "get": "get",
        "io": "io",
        "metrics": "metrics",
        "pl": "pl",
        "pp": "pp",
        "tl": "tl",
    },
)
