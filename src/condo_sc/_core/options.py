"""The method's options, checked once for every entry point."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from .._report import listing

KL_MODELS = ("gp", "linear", "mixture")
MMD_MODELS = ("kernel", "forest")
CHOICES = {
    "transform_type": ("location-scale", "affine"),
    "divergence": ("reverse-kl", "forward-kl", "mmd"),
    "model": ("auto", *KL_MODELS, *MMD_MODELS),
    "prior": ("product", "source", "target", "sum"),
    "covariance": ("auto", "shrinkage", "graphical-lasso"),
}


@dataclass(frozen=True)
class Options:
    """See :func:`condo_sc.pp.correct`."""

    transform_type: str = "location-scale"
    divergence: str = "reverse-kl"
    model: str = "auto"
    prior: str = "product"
    covariance: str = "auto"
    kernel: Callable[..., Any] | None = None
    shrink: bool = True
    keep_zeros: bool | None = None
    nonnegative: bool | None = None
    n_jobs: int | None = None
    rng: int | np.random.Generator | None = 0

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            if getattr(self, name) not in choices:
                raise ValueError(f"{name}={getattr(self, name)!r} is unknown. Choose from {listing(choices)}.")
        for name in ("shrink", "keep_zeros", "nonnegative"):
            value = getattr(self, name)
            if not isinstance(value, bool | np.bool_) and (value is not None or name == "shrink"):
                raise TypeError(f"{name} must be True or False, not {value!r}.")
        check_n_jobs(self.n_jobs)
        if self.kernel is not None and not callable(self.kernel):
            raise TypeError(f"kernel must be a scikit-learn kernel or a callable, not {self.kernel!r}.")
        try:
            np.random.default_rng(self.rng)
        except (TypeError, ValueError):
            raise TypeError(f"rng must be a seed of 0 or more, or a NumPy Generator, not {self.rng!r}.") from None
        self._check_combination()

    @property
    def has_covariance(self) -> bool:
        return self.transform_type == "affine" and self.divergence != "mmd"

    def _check_combination(self) -> None:
        models = MMD_MODELS if self.divergence == "mmd" else KL_MODELS
        if self.model not in ("auto", *models):
            raise ValueError(
                f"model={self.model!r} does not go with divergence={self.divergence!r}, which takes {listing(models)}."
            )
        if self.kernel is not None and self.model == "mixture":
            raise ValueError("model='mixture' matches levels exactly and cannot use a kernel. Use model='gp'.")
        if self.kernel is not None and self.model == "forest":
            raise ValueError("model='forest' splits on the confounders and cannot use a kernel. Use model='kernel'.")
        if self.transform_type == "affine" and self.keep_zeros:
            raise ValueError("An affine map mixes features and cannot keep zeros. Use transform_type='location-scale'.")
        if self.covariance != "auto" and not self.has_covariance:
            raise ValueError(
                f"covariance={self.covariance!r} is used only by transform_type='affine' with a KL divergence. "
                "Leave it out."
            )
        if self.covariance == "shrinkage" and not self.shrink:
            raise ValueError("covariance='shrinkage' contradicts shrink=False. Leave one of them out.")


def check_n_jobs(n_jobs: int | None) -> None:
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise ValueError(f"n_jobs must be a number of threads, or None or -1 for every core, not {n_jobs!r}.")
