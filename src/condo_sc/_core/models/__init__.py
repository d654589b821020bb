"""Conditional models: each gene's mean and variance in one batch, given the confounders."""

from collections.abc import Callable

from ..design import Design
from .base import Model
from .gp import gaussian_processes
from .linear import linear_models
from .mixture import Mixture

MODELS: dict[str, Callable[[Design], list[Model]]] = {
    "gp": gaussian_processes,
    "linear": linear_models,
    "mixture": lambda design: [Mixture(design, batch) for batch in range(len(design.batches))],
}
"""For each name, what builds a model for every batch."""
