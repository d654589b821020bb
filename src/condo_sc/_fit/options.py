"""The method's options, listed and checked once for Python and the command.

Importing this file imports no scientific library, so that the command's help comes at once.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

from .._design.layout import Layout, Needs
from .._models import MODELS, Family
from .._utils.messages import either, listing, option
from .method import METHODS, Method


def _choice(purpose: str, *choices: str) -> Any:
    return field(default=choices[0], metadata={"choices": choices, "help": f"{purpose} (default: {choices[0]})"})


def _switch(purpose: str, default: bool | None = None) -> Any:
    return field(default=default, metadata={"switch": True, "help": purpose})


@dataclass(frozen=True)
class Options:
    """See :func:`condo_sc.pp.correct`."""

    transform_type: str = _choice("the kind of map", *METHODS)
    divergence: str = _choice("what is minimised between the batches", *METHODS["location-scale"])
    model: str = _choice("how a gene depends on the confounders", "auto", *MODELS)
    prior: str = _choice("which confounder values weigh most", "product", "source", "target", "sum")
    covariance: str = _choice("how an affine map regularises covariances", "auto", "shrinkage", "graphical-lasso")
    kernel: Callable[..., Any] | None = None
    shrink: bool = _switch("share strength between genes (default: yes)", True)
    keep_zeros: bool | None = _switch("leave every zero, or move all (default: lift the share that the target detects)")
    nonnegative: bool | None = _switch("floor the result at 0 (default: if no value is negative)")
    n_jobs: int | None = None
    rng: Any = 0

    @classmethod
    def pick(cls, arguments: dict[str, Any]) -> "Options":
        """The options among a function's or the command's arguments."""
        return cls(**{name: arguments[name] for name in cls.__dataclass_fields__})

    def __post_init__(self) -> None:
        import numpy as np

        for name, spec in self.__dataclass_fields__.items():
            value = getattr(self, name)
            choices = ("auto", *MODELS) if name == "model" else spec.metadata.get("choices")
            if choices and value not in choices:
                raise ValueError(f"{option(name, value)} is unknown. Choose from {listing(choices)}.")
            if "switch" in spec.metadata and not isinstance(value, bool | np.bool_) and value is not spec.default:
                raise TypeError(f"{name} must be True or False, not {value!r}.")
        check_n_jobs(self.n_jobs)
        if self.kernel is not None and not callable(self.kernel):
            raise TypeError(f"{option('kernel')} must be a scikit-learn kernel or a callable, not {self.kernel!r}.")
        try:
            np.random.default_rng(self.rng)
        except (TypeError, ValueError):
            raise TypeError(
                f"{option('rng')} must be a seed of 0 or more{either(', or a NumPy Generator', '')}, not {self.rng!r}."
            ) from None
        self._check_combination()

    @property
    def method(self) -> Method:
        return METHODS[self.transform_type][self.divergence]

    @property
    def family(self) -> Family:
        """The conditional model, once it is no longer ``"auto"``."""
        return MODELS[self.model]

    @property
    def layout(self) -> Layout:
        return Layout(Needs() if self.model == "auto" else self.family.needs, self.prior, self.kernel, self.rng)

    def _check_combination(self) -> None:
        kind, divergence = option("transform_type", self.transform_type), option("divergence", self.divergence)
        if self.divergence not in METHODS[self.transform_type]:
            raise ValueError(
                f"{divergence} does not go with {kind}, which takes {listing(METHODS[self.transform_type])}."
            )
        method = self.method
        if self.model != "auto":
            suited = (name for name in MODELS if MODELS[name].draws_cells == method.draws_cells)
            if self.family.draws_cells != method.draws_cells:
                raise ValueError(
                    f"{option('model', self.model)} does not go with {divergence}, which takes {listing(suited)}."
                )
            if self.kernel is not None and not self.family.needs.takes_kernel:
                other = next(name for name in suited if MODELS[name].needs.takes_kernel)
                raise ValueError(f"{option('model', self.model)} cannot use a kernel. Use {option('model', other)}.")
        if method.mixes_features and self.keep_zeros:
            raise ValueError(
                f"{kind} mixes features and cannot keep zeros. Use {option('transform_type', 'location-scale')}."
            )
        if self.covariance != "auto" and not method.has_covariance:
            raise ValueError(
                f"{option('covariance', self.covariance)} is used only by {option('transform_type', 'affine')} with "
                "a KL divergence. Leave it out."
            )
        if self.covariance == "shrinkage" and not self.shrink:
            raise ValueError(
                f"{option('covariance', 'shrinkage')} contradicts {option('shrink', False)}. Leave one of them out."
            )


def check_n_jobs(n_jobs: int | None) -> None:
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise ValueError(f"{option('n_jobs')} must be a number of threads, or -1 for every core, not {n_jobs!r}.")
