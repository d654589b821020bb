"""Plots of a design and of what a correction did, drawn with matplotlib."""

from typing import TYPE_CHECKING

from .._utils.lazy import exports

if TYPE_CHECKING:
    from ._compare import compare
    from ._damage import damage
    from ._gene import gene
    from ._labels import labels
    from ._overlap import overlap
    from ._parameters import parameters
    from ._pca import pca
    from ._umap import umap
    from ._volcano import volcano

__all__ = ["compare", "damage", "gene", "labels", "overlap", "parameters", "pca", "umap", "volcano"]
__getattr__, __dir__ = exports(
    __name__,
    {
        "compare": "_compare:compare",
        "damage": "_damage:damage",
        "gene": "_gene:gene",
        "labels": "_labels:labels",
        "overlap": "_overlap:overlap",
        "parameters": "_parameters:parameters",
        "pca": "_pca:pca",
        "umap": "_umap:umap",
        "volcano": "_volcano:volcano",
    },
)
