"""Real and simulated data in which batch and biology are confounded."""

from ._bladderbatch import bladderbatch
from ._mixology import cellbench, rna_mixtures
from ._simulate import simulate

__all__ = ["bladderbatch", "cellbench", "rna_mixtures", "simulate"]
