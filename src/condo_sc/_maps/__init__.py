"""The kinds of map that a fit can produce, a file for each. A map never reads a confounder."""

from .._utils.lazy import load
from .base import Map

KINDS = {
    "location-scale": "scale_shift:ScaleShift",
    "lifting": "lifting:Lifting",
    "above-floor": "floor:AboveFloor",
    "affine": "affine:Affine",
    "local": "local:Local",
    "counts": "counts:Counts",
    "projection": "projection:Projection",
    "placement": "placement:Placement",
    "nuisance": "nuisance:Nuisance",
    "chain": "chain:Chain",
}
"""The names are stored, so they never change."""


def class_of(kind: str) -> type[Map]:
    return load(__name__, KINDS[kind])


def kind_of(mapping: Map) -> str:
    return next(kind for kind, path in KINDS.items() if path.endswith(f":{type(mapping).__name__}"))
