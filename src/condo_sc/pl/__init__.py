"""Plots of a design and of what a correction did, drawn with matplotlib."""

from typing import TYPE_CHECKING

from .._utils.lazy import exports

if TYPE_CHECKING:
    from ._gene import gene
    from ._labels import labels
    from ._overlap import overlap
    from ._parameters import parameters
    from ._pca import pca
    from ._volcano import volcano

__all__ = ["gene", "labels", "overlap", "parameters", "pca", "volcano"]
__getattr__, __dir__ = exports(
    __name__,
    {
        "gene": "_gene:gene",
        "labels": "_labels:labels",
        "overlap": "_overlap:overlap",
        "parameters": "_parameters:parameters",
        "pca": "_pca:pca",
        "volcano": "_volcano:volcano",
    },
)
