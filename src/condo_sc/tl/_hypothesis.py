"""A design's model matrix, and the contrasts of its columns that are tested."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp

from .._design.labels import as_label
from .._utils.messages import listing, option


class Term(NamedTuple):
    name: str
    variables: tuple[str, ...]
    """The ``obs`` columns that it is made of."""
    columns: np.ndarray
    """Its places in the model matrix."""
    factor: bool
    """Whether it is categorical, with a mean for each combination of its variables."""


@dataclass(frozen=True)
class Hypothesis:
    formula: str
    matrix: sp.csr_array
    """(distinct rows of the variables, columns)."""
    terms: Sequence[Term]
    contrasts: pd.DataFrame
    """(contrasts, columns), both named. The hypothesis is that all are zero."""

    def is_tested(self, term: Term) -> bool:
        return bool(self.contrasts.iloc[:, term.columns].to_numpy().any())

    @property
    def tested_variables(self) -> list[str]:
        return list(dict.fromkeys(name for term in self.terms if self.is_tested(term) for name in term.variables))


@dataclass(frozen=True)
class TwoGroups:
    """``~ covariates + batch + key``, with one group against another."""

    key: str
    group: Any
    reference: Any
    batch_key: str | None
    covariates: Sequence[str]

    @property
    def variables(self) -> dict[str, str]:
        """Each column of ``obs``, with the argument that names it."""
        batch = {} if self.batch_key is None else {self.batch_key: "batch_key"}
        return dict.fromkeys(self.covariates, "covariate_keys") | batch | {self.key: "key"}

    @property
    def categorical(self) -> dict[str, Sequence[Any]]:
        """The variables that hold groups even if they are numbers, each with the labels that the user has named."""
        return ({} if self.batch_key is None else {self.batch_key: ()}) | {self.key: (self.group, self.reference)}

    def check(self, table: pd.DataFrame) -> None:
        known, group, reference = table[self.key].cat.categories, as_label(self.group), as_label(self.reference)
        for argument, label in (("group", group), ("reference", reference)):
            if label not in known:
                raise ValueError(f"{option(argument, label)} is not in {self.key!r}, which has {listing(known, 30)}.")
        if group == reference:
            raise ValueError(f"{option('group')} and {option('reference')} are both {group!r}. Name two groups.")

    def build(self, table: pd.DataFrame) -> Hypothesis:
        """Every level has a column, so the groups need no baseline."""
        parts, names, terms = [sp.csr_array(np.ones((len(table), 1)))], ["Intercept"], []
        for name, values in table.items():
            if factor := values.dtype.kind != "f":
                shape = len(table), len(values.cat.categories)
                parts.append(sp.csr_array((np.ones(len(table)), (np.arange(len(table)), values.cat.codes)), shape))
            else:
                parts.append(sp.csr_array((values - values.mean()).to_numpy()[:, None]))
            terms.append(Term(str(name), (name,), len(names) + np.arange(parts[-1].shape[1]), factor))
            names += [f"{name}[{label}]" for label in values.cat.categories] if factor else [str(name)]
        group, reference = as_label(self.group), as_label(self.reference)
        weights, levels = np.zeros((1, len(names))), table[self.key].cat.categories
        weights[0, terms[-1].columns[levels.get_indexer([group, reference])]] = 1, -1
        contrasts = pd.DataFrame(weights, [f"{group} against {reference}"], names)
        return Hypothesis(f"~ {' + '.join(map(str, table))}", sp.hstack(parts, "csr"), terms, contrasts)
