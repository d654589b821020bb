"""What log_cpm and log_intensities keep in order to put new samples on the scale of earlier ones."""

from collections.abc import Mapping
from typing import Any

import numpy as np

PRIOR_COUNT = 2
"""The reads that are added to each count of a library of average size."""

_FIELDS = ("method", "genes", "kept", "reference", "centre", "prior", "pooled", "normalise")


def recipe_of(note: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of ``uns["condo_normalisation"]`` that are stored with a fit, as values that JSON takes."""
    return {name: np.asarray(note[name]).tolist() for name in _FIELDS if name in note}


def holds_a_sample(recipe: Mapping[str, Any]) -> bool:
    """Release 0.2.0 scaled new samples against the counts of one sample, and not against a mean of all."""
    return "reference" in recipe and not recipe.get("pooled")


def pooled(recipe: Mapping[str, Any], kept: np.ndarray, mean_logs: np.ndarray) -> dict[str, Any]:
    """The recipe with a made-up sample of usual depth, whose `kept` genes have these log2 counts per million.

    A mean of logarithms follows no one sample, however high that is in a gene.
    """
    prior, reference = recipe["prior"], np.zeros(len(kept))
    shares = np.maximum(2**mean_logs * (1 + 2 * prior) / 1e6 - prior, 0)
    reference[kept] = shares * PRIOR_COUNT / prior
    return {**recipe, "kept": kept, "reference": reference, "centre": float(shares.sum()), "pooled": True}
