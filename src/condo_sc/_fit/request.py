"""What goes into a fit, and what comes out of it."""

from dataclasses import dataclass, field, fields
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from .._design.design import Design, build_design
from .._design.labels import Labels
from .._design.overlap import overlap_table
from .._maps.base import Map
from .._values.values import Values
from .notes import Notes
from .options import Options


@dataclass(frozen=True)
class Request:
    """What the user asked to have compared."""

    batches: Labels
    confounders: pd.DataFrame
    source: object = None
    target: object = None
    fit_on: np.ndarray | None = None
    """(cells,) mask."""
    selected: np.ndarray | None = None
    """(features,) mask of those to correct."""
    within: Labels | None = None
    technical: dict[str, np.ndarray] = field(default_factory=dict)
    """The (cells,) columns to remove: numbers as floats, and categories as text."""
    genes: pd.Index | None = None
    """Names of the matrix's columns. None for plain arrays and embeddings, which may hold anything in any units."""
    embedding: bool = False
    stated: Values = field(default_factory=Values)
    """What the annotations say of the values."""
    onto_mean: bool = False
    """Whether all batches are to move onto their mean, so that the target only anchors the comparison."""
    say: np.ndarray | None = None
    """(cells,) each one's weight in that mean, if they differ."""

    def columns(self, width: int) -> np.ndarray:
        return np.arange(width) if self.selected is None else np.flatnonzero(self.selected)

    def lay_out(self, options: Options, n_features: int) -> Design:
        comparison = self.batches, self.confounders, self.source, self.target
        return build_design(*comparison, options.layout, fit_on=self.fit_on, n_features=n_features)


@dataclass(frozen=True)
class Fitted:
    map: Map
    batch_key: str
    confounder_keys: tuple[str, ...]
    sources: tuple[str, ...]
    target: str
    bystanders: tuple[str, ...]
    """Batches that were neither source nor target."""
    overlap: pd.DataFrame
    options: Options
    """With every automatic choice settled."""
    values: Values = field(default_factory=Values)
    notes: Notes = field(default_factory=Notes)
    lifts_zeros: bool = False
    """Whether it keeps all but some zeros."""

    @classmethod
    def of(cls, mapping: Map, design: Design, batches: Labels, options: Options, **rest: Any) -> "Fitted":
        names, keys = design.batches, tuple(map(str, design.confounders))
        others = tuple(label for label in batches.labels if label not in names)
        return cls(mapping, batches.key, keys, names[1:], names[0], others, overlap_table(design), options, **rest)

    @property
    def stored_options(self) -> dict[str, Any]:
        """The options that shape the result, as text, booleans and numbers."""
        options, kernel = self.options, self.options.kernel
        stored = {field.name: getattr(options, field.name) for field in fields(options) if field.name != "n_jobs"}
        stored["kernel"] = "" if kernel is None else getattr(kernel, "__qualname__", None) or repr(kernel)
        stored["shrink"] = bool(options.shrink)
        stored["keep_zeros"] = "auto" if self.lifts_zeros else options.keep_zeros
        stored["rng"] = int(options.rng) if isinstance(options.rng, Integral) and int(options.rng) < 2**63 else -1
        return stored
