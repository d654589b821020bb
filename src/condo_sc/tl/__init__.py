"""Tests that keep the batch in the model."""

from typing import TYPE_CHECKING

from .._utils.lazy import exports

if TYPE_CHECKING:
    from ._differential_expression import differential_expression
    from ._surrogate_variables import surrogate_variables

__all__ = ["differential_expression", "surrogate_variables"]
__getattr__, __dir__ = exports(
    __name__,
    {
        "differential_expression": "_differential_expression:differential_expression",
        "surrogate_variables": "_surrogate_variables:surrogate_variables",
    },
)
