"""How the confounders were read, and whether that can be what the user meant."""

import re

import numpy as np
import pandas as pd

from .._utils.messages import either, listing, option, warn
from .design import Design

_LABEL = re.compile(r"cluster|leiden|louvain|snn|type|label|class|group|donor|patient|subject|(^|[\W_])(id|code)s?$")
_QUANTITY = re.compile(
    r"(^|[\W_])(age|n|t|h|hpf|dpi|dpf)($|[\W_])|time|hour|day|week|month|year|dose|stage|grade|score"
)
# The share of a confounder's variance that the batch explains: 0.64 in a design of 90 to 10, and 0.49 at 85 to 15.
_UNBALANCED = 0.58


def describe_confounders(design: Design) -> str:
    """Such as ``'type' as 4 categories, 'age' as a number from 20 to 80``."""
    parts = []
    for name, values in design.strata.values.items():
        if name in design.strata.continuous:
            numbers = design.confounders[name][design.cell_stratum >= 0]
            parts.append(f"{name!r} as a number from {numbers.min():g} to {numbers.max():g}")
        else:
            n_levels = values.map(str).nunique()
            parts.append(f"{name!r} as {n_levels:,} {'category' if n_levels == 1 else 'categories'}")
    return ", ".join(parts) or "none"


def check_codes(values: pd.Series) -> None:
    """Warn if a continuous confounder looks like the numbers of clusters."""
    name, known = str(values.name).lower(), values.dropna().to_numpy(float)
    if (known % 1).any() or _QUANTITY.search(name):
        return
    codes = np.unique(known)
    # Integers turn into floats once one is missing. Otherwise floats are how a user says that it is a quantity.
    integers = values.dtype.kind in "iu" or values.hasnans
    numbered = integers and -1 <= codes[0] <= 1 and len(codes) > 0.7 * (codes[-1] - codes[0] + 1)
    if 2 < len(codes) <= len(known) / 2 and (numbered or _LABEL.search(name)):
        way = either(f"obs[{values.name!r}].astype('category')", option("categorical", values.name))
        warn(
            f"Confounder {values.name!r} holds {len(codes):,} whole numbers from {codes[0]:g} to {codes[-1]:g} and is "
            f"read as a continuum, in which {codes[1]:g} lies between {codes[0]:g} and {codes[2]:g}. If they are codes "
            f"of clusters or groups, make them categories with {way}. If it is a quantity, say so in its name, as in "
            "'day' or 'score'."
        )


def check_balance(design: Design, single_cells: bool) -> None:
    """Warn if the batch says so much of a confounder that a test on the corrected values would find too much.

    Cell types differ between batches as a rule, so in `single_cells` only a confounder of two levels is judged.
    """
    lopsided = []
    for name, column in design.confounders.items():
        continuous = name in design.strata.continuous
        if design.strata.gram is not None and not continuous:
            continue
        if single_cells and (continuous or design.strata.values[name].map(str).nunique() > 2):
            continue
        known = (design.cell_batch >= 0) & column.notna().to_numpy()
        batch, sizes = design.cell_batch[known], np.bincount(design.cell_batch[known])
        if continuous:
            numbers = column[known].to_numpy(float)
            means = (np.bincount(batch, numbers) / sizes)[:, None]
            variances = np.bincount(batch, (numbers - means[batch, 0]) ** 2) / sizes
        else:
            codes, levels = pd.factorize(column[known].astype(str))
            counts = np.bincount(batch * len(levels) + codes, minlength=len(sizes) * len(levels))
            means = counts.reshape(len(sizes), -1) / sizes[:, None]
            variances = 1 - (means**2).sum(axis=1)
        # Of two batches, a small one limits the comparison as much as a large one.
        weight = np.full(2, 0.5) if len(sizes) == 2 else sizes / sizes.sum()
        between = weight @ ((means - weight @ means) ** 2).sum(axis=1)
        if between > _UNBALANCED * (between + weight @ variances) > 1e-12:
            lopsided.append(name)
    if lopsided:
        warn(
            f"The design is very unbalanced: the batch nearly tells {listing(lopsided)}. The corrected values serve "
            "for plots and predictions, but a test of differential expression on them would give false discoveries. "
            "Test the uncorrected values with the batch in the model, as "
            f"{either('cs.tl.differential_expression', 'condo-sc test')} does."
        )
