"""Plots of a design and of what a correction did, drawn with matplotlib."""

from ._gene import gene
from ._overlap import overlap
from ._parameters import parameters
from ._pca import pca

__all__ = ["gene", "overlap", "parameters", "pca"]
