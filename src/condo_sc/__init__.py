"""Batch correction for scanpy that keeps the biology in which the batches differ."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from . import datasets, get, io, metrics, pl, pp
    from ._adapter import ConDoAdapter
    from ._correction import Correction

__version__ = "0.1.0"
__all__ = ["ConDoAdapter", "Correction", "datasets", "get", "io", "metrics", "pl", "pp"]

_CLASSES = {"ConDoAdapter": "._adapter", "Correction": "._correction"}


def __getattr__(name: str) -> Any:
    """Import on first use, so that the command line starts without the scientific stack."""
    if name in _CLASSES:
        return getattr(import_module(_CLASSES[name], __name__), name)
    if name in __all__:
        return import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
