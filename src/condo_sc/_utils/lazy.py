"""Importing on first use, so that the command starts without the libraries that it will not need."""

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any


def load(package: str, path: str) -> Any:
    """The object at ``"module:name"``, or the module at ``"module"``, inside `package`."""
    module, _, name = path.partition(":")
    found = import_module(f"{package}.{module}")
    return getattr(found, name) if name else found


def exports(package: str, paths: Mapping[str, str]) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """The ``__getattr__`` and ``__dir__`` of a package whose public names are at `paths`."""

    def find(name: str) -> Any:
        if name not in paths:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return load(package, paths[name])

    return find, lambda: sorted(paths)
