"""Telling the user: log lines, warnings, progress, and the wording of lists and options."""

import inspect
import logging
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import islice
from typing import TypeVar

T = TypeVar("T")

logger = logging.getLogger("condo_sc")
_PATIENCE = 2
_listeners: ContextVar[tuple[list[str], ...]] = ContextVar("listeners", default=())
_repeating: ContextVar[bool] = ContextVar("repeating", default=False)
_in_command = False


def inform(message: str) -> None:
    """Log a line, which scanpy users also see from ``sc.settings.verbosity = "info"``."""
    logger.info(message)
    if scanpy := sys.modules.get("scanpy"):
        scanpy.logging.info(message)


def warn(message: str, nameless: str | None = None) -> None:
    """Warn at the line of the user's code that called into the package.

    Warnings are stored with a fit, so one that names samples needs a `nameless` wording for that.
    """
    if _repeating.get():
        return
    for heard in _listeners.get():
        heard.append(nameless or message)
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith("condo_sc."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, UserWarning, stacklevel=level)


@contextmanager
def noting_warnings() -> Iterator[list[str]]:
    """Keep the text of this thread's warnings, whether or not the user's filters show them."""
    heard: list[str] = []
    token = _listeners.set((*_listeners.get(), heard))
    try:
        yield heard
    finally:
        _listeners.reset(token)


@contextmanager
def reading_again() -> Iterator[None]:
    """Give no warnings in this thread, while it reads what the same call has already read and warned of."""
    token = _repeating.set(True)
    try:
        yield
    finally:
        _repeating.reset(token)


def progress(steps: Iterable[T], total: int, label: str) -> Iterable[T]:
    """Show a bar on a terminal or in a notebook, once the work has lasted two seconds."""
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    if not watched:
        return steps
    from tqdm import tqdm

    return tqdm(steps, total=total, desc=label, delay=_PATIENCE, leave=False)


def listing(values: Iterable[object], limit: int = 12) -> str:
    """Quote the first few values, and count the rest."""
    rest = iter(values)
    shown = ", ".join(repr(str(value)) for value in islice(rest, limit))
    more = sum(1 for _ in rest)
    return f"{shown} and {more:,} more" if more else shown or "none"


@contextmanager
def speaking_as_command() -> Iterator[None]:
    """Have messages name the command's flags in place of Python's arguments."""
    global _in_command
    _in_command = True
    try:
        yield
    finally:
        _in_command = False


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def either(python: str, command: str) -> str:
    """The wording for whoever is listening."""
    return command if _in_command else python


def option(name: str, value: object = ...) -> str:
    """An argument, alone or with a value, as the user would type it: ``shrink=False`` or ``--no-shrink``."""
    if value is ...:
        return either(name, flag(name))
    if isinstance(value, bool):
        return either(f"{name}={value}", flag(name if value else f"no_{name}"))
    return either(f"{name}={value!r}", f"{flag(name)} {value!r}")
