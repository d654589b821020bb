"""Loops over a table that are written once, and run either as NumPy's passes or as a kernel.

Compiling takes seconds, which only a large table pays back. In Python :func:`each` gives one index that takes a whole
axis, so the body of a loop runs once, on arrays. Compiled, the same body runs on numbers.
"""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numba.extending import overload

from .threads import OPTIONS, kernel


class Loops:
    """A function that loops with :func:`each`, chooses with :func:`pick` and sums with :func:`add`."""

    def __init__(self, function: Callable[..., None]) -> None:
        self._plain, self._compiled = function, kernel(function)

    def __call__(self, compiled: bool, *arguments: Any) -> None:
        with np.errstate(all="ignore"):  # Both of a choice's values are computed.
            (self._compiled if compiled else self._plain)(*arguments)


def each(length: int) -> Iterable[Any]:
    return [slice(None)]


def pick(condition: Any, first: Any, second: Any) -> Any:
    return np.where(condition, first, second)


def add(sums: np.ndarray, row: int, column: Any, first: Any, second: Any) -> None:
    """Add a product to its column's sum over the table's rows."""
    sums[row, column] += np.einsum("kg,kg->g", first, second)


@overload(each, jit_options=OPTIONS, strict=False)
def _each(length: Any) -> Any:
    return lambda length: range(np.uintp(length))  # Unsigned indices need no check for wrapping around.


@overload(pick, jit_options=OPTIONS, strict=False)
def _pick(condition: Any, first: Any, second: Any) -> Any:
    return lambda condition, first, second: first if condition else second


@overload(add, jit_options=OPTIONS, strict=False)
def _add(sums: Any, row: Any, column: Any, first: Any, second: Any) -> Any:
    def one(sums: np.ndarray, row: int, column: int, first: float, second: float) -> None:
        sums[row, column] += first * second

    return one
