"""The methods, and all that the rest of the package knows of each. A solver is imported when it is first used."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from .._utils.lazy import load


@dataclass(frozen=True)
class Method:
    solver: str
    """Where `fit` is."""
    mixes_features: bool = False
    """If so it takes only a few hundred, and neither keeps zeros nor skips NaN."""
    has_covariance: bool = False
    draws_cells: bool = False
    """Whether its conditional models are samplers."""
    takes_counts: bool = False
    lifts_zeros: bool = False
    """Whether it may lift some zeros of sparse data unless told to keep them."""
    by_state: bool = False
    """Whether it has a map for each cell state, and so reaches a target that detects more in only some."""
    averages: bool = False
    """Whether its maps can be averaged, so that batches can move onto their mean."""
    solver_across: str | None = None
    """Where `across` is."""

    @property
    def fit(self) -> Callable[..., Any]:
        """From a study to the map for a matrix of its genes alone."""
        return load(__package__, self.solver)

    @property
    def across(self) -> Callable[..., Any] | None:
        """The fit between a source and a target with different features, if it has one."""
        return load(__package__, self.solver_across) if self.solver_across else None


_LOCATION_SCALE = Method("location_scale.fit:fit_location_scale", lifts_zeros=True, averages=True)
_SHIFT = Method("location_scale.fit:fit_shift", lifts_zeros=True, averages=True)
_LOCAL = Method("local.fit:fit_local", lifts_zeros=True, by_state=True)
_COUNTS = Method("counts.fit:fit_counts", takes_counts=True, averages=True)
_AFFINE = Method("affine.fit:fit_affine", mixes_features=True, has_covariance=True)
_MMD_PER_GENE = Method("mmd.fit:fit_per_gene", draws_cells=True, lifts_zeros=True, averages=True)
_MMD_JOINT = Method("mmd.fit:fit_joint", mixes_features=True, draws_cells=True, solver_across="mmd.fit:fit_across")

METHODS = {
    "location-scale": {"reverse-kl": _LOCATION_SCALE, "forward-kl": _LOCATION_SCALE, "mmd": _MMD_PER_GENE},
    "shift": {"reverse-kl": _SHIFT, "forward-kl": _SHIFT},
    "local": {"reverse-kl": _LOCAL, "forward-kl": _LOCAL},
    "counts": {"reverse-kl": _COUNTS},
    "affine": {"reverse-kl": _AFFINE, "forward-kl": _AFFINE, "mmd": _MMD_JOINT},
}
"""By transform type and divergence."""


def method_of(options: Mapping[str, Any]) -> Method:
    """The method that a correction's recorded options name."""
    return METHODS[options["transform_type"]][options["divergence"]]
