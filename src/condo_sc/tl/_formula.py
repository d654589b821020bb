"""A design as a formula, which is data: formulaic evaluates nothing of it that has not been looked over."""

import ast
import re
from collections.abc import Mapping, Sequence
from math import isfinite
from numbers import Real
from typing import Any

import formulaic
import numpy as np
import pandas as pd
import scipy.sparse as sp
from formulaic.errors import FormulaicError
from formulaic.parser.types import Factor

from .._utils.messages import listing, option
from ._hypothesis import Hypothesis, Term

MAX_COLUMNS = 5000
_LONGEST, _MOST_CROSSED, _HIGHEST_POWER, _MOST_DEGREES = 2000, 8, 3, 20
_FUNCTIONS = ("C", "I", "log", "log2", "log10", "exp", "center", "scale", "poly", "bs", "cr")
_ARITHMETIC = (ast.Add, ast.Sub, ast.Mult, ast.Div, ast.USub)


class Formula:
    """A formula over ``obs``, with the `term` or the `contrast` to test."""

    def __init__(self, design: str, term: str | None, contrast: Any) -> None:
        if (term is None) == (contrast is None):
            raise ValueError(f"With {option('design')}, give one of {option('term')} and {option('contrast')}.")
        self.design, self.term, self.contrast = design, term, contrast
        self.parsed = _parse(design, "design")
        factors = [factor for one in self.parsed for factor in one.factors]
        self.variables = {name: "design" for factor in factors for name in _variables(factor)}
        grouped = [factor for factor in factors if factor.expr.startswith("C(")]
        self.categorical: dict[str, Sequence[Any]] = {_variables(factor)[0]: () for factor in grouped}
        if not self.variables:
            raise ValueError(f"{option('design', design)} names no column. Write one such as '~ batch + group'.")

    def check(self, table: pd.DataFrame) -> None:
        sizes = {name: 1 if values.dtype.kind == "f" else len(values.cat.categories) for name, values in table.items()}
        for term in self.parsed:
            if (n := np.prod([float(sizes[name]) for f in term.factors for name in set(_variables(f))])) > MAX_COLUMNS:
                raise ValueError(
                    f"The term {str(term)!r} would have {n:,.0f} columns, and the limit is {MAX_COLUMNS:,}. Use "
                    f"coarser groups, or name replicates in {option('sample_key')}."
                )

    def build(self, table: pd.DataFrame) -> Hypothesis:
        try:
            with np.errstate(all="ignore"):
                matrix = self.parsed.get_model_matrix(table, context={}, output="sparse", na_action="ignore")
        except (FormulaicError, ValueError, TypeError) as error:
            raise ValueError(f"{option('design', self.design)} cannot be worked out: {error}") from None
        names, terms = [name.replace("[T.", "[") for name in matrix.model_spec.column_names], []
        for term, columns in matrix.model_spec.term_indices.items():
            variables = tuple(dict.fromkeys(name for factor in term.factors for name in _variables(factor)))
            factor = bool(variables) and all(table[name].dtype.kind != "f" for name in variables)
            terms.append(Term(":".join(one.expr for one in term.factors), variables, np.array(columns, int), factor))
        values = sp.csr_array(matrix.__wrapped__, dtype=float)
        if len(wrong := np.unique(values.indices[~np.isfinite(values.data)])):
            raise ValueError(
                f"{listing(np.array(names)[wrong])} is not finite in some rows, as a logarithm of zero is."
            )
        contrasts = self._of_term(terms, names) if self.contrast is None else self._of_weights(terms, names, table)
        return Hypothesis(self.design, values, terms, contrasts)

    def _of_term(self, terms: list[Term], names: list[str]) -> pd.DataFrame:
        wanted, named = str(self.term).replace("[T.", "["), [term for term in terms if term.variables]
        parts = sorted(part.strip().strip("`") for part in wanted.split(":"))
        found = [term for term in named if wanted == term.name or parts == sorted(term.name.split(":"))]
        found = found or [term for term in named if parts == sorted(term.variables)]
        columns = found[0].columns if len(found) == 1 else np.flatnonzero(np.array(names) == wanted)
        if not len(columns):
            cause = "has a single level" if len(found) == 1 else "is not in the design"
            raise ValueError(
                f"{option('term', self.term)} {cause}. Its terms are {listing((term.name for term in named), 30)}."
            )
        own = next(term for term in terms if columns[0] in term.columns)
        intercept = any(len(term.columns) and not term.variables for term in terms)
        if own.factor and not intercept and own is next(term for term in terms if term.factor):
            raise ValueError(
                f"Without an intercept, the columns of {own.name!r} are the groups' means and not their differences. "
                f"Leave out the 0, or compare {listing(np.array(names)[own.columns])} with {option('contrast')}."
            )
        return pd.DataFrame(np.eye(len(names))[columns], np.array(names)[columns], names)

    def _of_weights(self, terms: list[Term], names: list[str], table: pd.DataFrame) -> pd.DataFrame:
        """The baseline of a factor has no column. As a mean it cancels, if the factor's weights sum to zero."""
        baselines = {
            f"{term.name}[{label}]": term
            for term in terms
            if term.factor and len(term.variables) == 1
            for label in table[term.variables[0]].cat.categories
            if f"{term.name}[{label}]" not in names
        }
        rows = {}
        for given in self.contrast if isinstance(self.contrast, list | tuple) else [self.contrast]:
            if not (isinstance(given, Mapping) and all(isinstance(w, Real) and isfinite(w) for w in given.values())):
                raise TypeError(f"{option('contrast')} gives some of {listing(names, 30)} a number each, as a dict.")
            weights = pd.Series({str(name).replace("[T.", "["): weight for name, weight in given.items()}, dtype=float)
            if len(unknown := weights.index.difference([*names, *baselines])) or not weights.any():
                what = f"names {listing(unknown)}" if len(unknown) else "has no weight"
                raise ValueError(f"{option('contrast')} {what}. The design has {listing([*names, *baselines], 30)}.")
            row = weights.reindex(names, fill_value=0.0)
            for name in weights.index.intersection(list(baselines)):
                if abs(weights[name] + row.iloc[baselines[name].columns].sum()) > 1e-6:
                    raise ValueError(f"{name!r} is the baseline, so the weights of its factor must sum to zero.")
            rows[" ".join(f"{weight:+g} {name}" for name, weight in weights.items())] = row
        contrasts = pd.DataFrame(rows).T
        if not len(contrasts) or np.linalg.matrix_rank(contrasts) < len(contrasts):
            raise ValueError(f"Give {option('contrast')} one contrast or more, none of which follows from the others.")
        return contrasts


def _parse(design: str, argument: str) -> Any:
    example = "Write one such as '~ batch + genotype * drug', with `backticks` around a name that has spaces or signs."
    if not isinstance(design, str):
        raise TypeError(f"{option(argument)} must be a formula. {example}")
    # The terms double with each crossing.
    bare = re.sub(r"`[^`]*`", "x", design)
    powers = re.findall(r"(?:\*\s*\*|\^)\s*(\w*)", bare)
    steep = len(powers) > 2 or any(not power.isdecimal() or int(power) > _HIGHEST_POWER for power in powers)
    if len(design) > _LONGEST or steep or len(re.findall(r"[*/]", bare)) > _MOST_CROSSED:
        raise ValueError(
            f"{option(argument)} may have up to {_LONGEST:,} characters, {_MOST_CROSSED} crossings, and two powers of "
            f"at most {_HIGHEST_POWER}. Write out the interactions that matter."
        )
    try:
        parsed = formulaic.Formula(design)
    except (FormulaicError, SyntaxError, ValueError, RecursionError) as error:
        cause = str(error).splitlines()[0] if str(error) else "it cannot be parsed"
        raise ValueError(f"{option(argument, design)} is no formula: {cause} {example}") from None
    if not isinstance(parsed, formulaic.SimpleFormula):
        raise ValueError(f"{option(argument, design)} must have nothing before its '~', and no '|'. {example}")
    return parsed


def _variables(factor: Factor) -> list[str]:
    """The columns that a factor reads. Anything but those, arithmetic and a few functions is refused."""
    if factor.eval_method is not Factor.EvalMethod.PYTHON:
        return [factor.expr] if factor.eval_method is Factor.EvalMethod.LOOKUP else []

    def read(node: ast.AST) -> list[str]:
        match node:
            case ast.Name(id=name) if name not in _FUNCTIONS:
                return [name]
            case ast.Constant(value=int() | float()):
                return []
            case ast.UnaryOp(op=op, operand=operand) if isinstance(op, _ARITHMETIC):
                return read(operand)
            case ast.BinOp(left=left, op=op, right=right) if isinstance(op, _ARITHMETIC):
                return read(left) + read(right)
            case ast.BinOp(left=ast.Name() as left, op=ast.Pow(), right=right) if _is_small(right):
                return read(left)
            case ast.Call(func=ast.Name(id=name), args=[first, *degrees], keywords=keywords) if name in _FUNCTIONS:
                sizes = [*degrees, *(one.value if one.arg in ("df", "degree") else node for one in keywords)]
                if all(map(_is_small, sizes)) and (name != "C" or (isinstance(first, ast.Name) and not sizes)):
                    return read(first)
        raise refusal

    refusal = ValueError(
        f"{factor.expr!r} cannot be part of a design, which runs no code. It may hold columns of obs, arithmetic, and "
        f"{', '.join(_FUNCTIONS)}, whose further arguments are a degree or df up to {_MOST_DEGREES}. Put anything else "
        "in a column of its own."
    )
    try:
        found = read(ast.parse(factor.expr, mode="eval").body)
    except (SyntaxError, RecursionError):
        raise refusal from None
    if not found:
        raise refusal
    return found


def _is_small(node: ast.AST) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, int) and node.value <= _MOST_DEGREES
