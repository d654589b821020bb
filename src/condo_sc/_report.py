"""Telling the user: log lines, warnings, progress and the wording of lists."""

import inspect
import logging
import sys
import warnings
from collections.abc import Iterable
from itertools import islice
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")

logger = logging.getLogger("condo_sc")
_PATIENCE = 2


def inform(message: str) -> None:
    """Log a line, which scanpy users also see from ``sc.settings.verbosity = "info"``."""
    logger.info(message)
    if scanpy := sys.modules.get("scanpy"):
        scanpy.logging.info(message)


def warn(message: str) -> None:
    """Warn at the line of the user's code that called into the package."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith("condo_sc."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, UserWarning, stacklevel=level)


def progress(steps: Iterable[T], total: int, label: str) -> Iterable[T]:
    """Show a bar on a terminal or in a notebook, once the work has lasted two seconds."""
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    return tqdm(steps, total=total, desc=label, delay=_PATIENCE, leave=False) if watched else steps


def listing(values: Iterable[object], limit: int = 12) -> str:
    """Quote the first few values, and count the rest."""
    rest = iter(values)
    shown = ", ".join(repr(str(value)) for value in islice(rest, limit))
    more = sum(1 for _ in rest)
    return f"{shown} and {more:,} more" if more else shown or "none"
