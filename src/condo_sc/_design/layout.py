"""What a design takes from the options."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Needs:
    """What a conditional model asks of the strata."""

    smooths: bool = True
    """Whether it interpolates along continuous confounders. If not, each bin must hold enough cells of its own."""
    additive: bool = False
    """Whether the effects of categories always add up, with or without a kernel."""
    takes_kernel: bool = True


@dataclass(frozen=True)
class Layout:
    needs: Needs = Needs()
    prior: str = "product"
    kernel: Callable[..., Any] | None = None
    rng: Any = 0
