"""Real and simulated data in which batch and biology are confounded."""

from ._bladderbatch import bladderbatch
from ._simulate import simulate

__all__ = ["bladderbatch", "simulate"]
