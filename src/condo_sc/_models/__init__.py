"""Conditional models: each gene's distribution in one batch, given the confounders."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from .._design.layout import Needs
from .._utils.lazy import load


@dataclass(frozen=True)
class Family:
    """All that the rest of the package knows of a conditional model. Nothing tests its name."""

    builder: str
    """Where `build` is. It is imported when it is first used."""
    needs: Needs
    variance_by: Literal["stratum", "category", "batch"] = "batch"
    """Which cells share a covariance in an affine map."""
    draws_cells: bool = False

    @property
    def build(self) -> Callable[..., list[Any]]:
        """From a design to a model for each batch; or, if it `draws_cells`, to a sampler for each."""
        return load(__name__, self.builder)


MODELS = {
    "gp": Family("gp:gaussian_processes", Needs(), variance_by="category"),
    "linear": Family("linear:linear_models", Needs(additive=True)),
    "mixture": Family("mixture:mixtures", Needs(smooths=False, takes_kernel=False), variance_by="stratum"),
    "kernel": Family("samplers:kernel_samplers", Needs(), draws_cells=True),
    "forest": Family("samplers:forest_samplers", Needs(takes_kernel=False), draws_cells=True),
}
