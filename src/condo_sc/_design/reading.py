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
# At twice the variance, the batch has taken half of the evidence, and a test at 5% calls 17% of the null genes.
_MOST_INFLATION = 2
_MOST_SAMPLES, _WIDEST_EMBEDDING = 2000, 100
UNBALANCED = "The design is very unbalanced"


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


def check_balance(design: Design, dropouts: bool, signed: bool, width: int) -> None:
    """Warn if the batch says so much of a confounder that a test on the corrected values would find too much.

    Cell types differ between batches as a rule, so in single cells only a confounder of two levels is judged. Cells
    show by their `dropouts` or their number. A few `signed` features of them are an embedding, which nobody tests.
    """
    single_cells = dropouts or design.sizes.sum() > _MOST_SAMPLES
    if single_cells and signed and width <= _WIDEST_EMBEDDING:
        return
    lopsided = []
    for name, column in design.confounders.items():
        continuous = name in design.strata.continuous
        if design.strata.gram is not None and not continuous:
            continue
        if single_cells and (continuous or design.strata.values[name].map(str).nunique() > 2):
            continue
        known = (design.cell_batch >= 0) & column.notna().to_numpy()
        batch, n_batches = design.cell_batch[known], len(design.batches)
        factor = inflation(batch, column[known], continuous)
        if n_batches == 2:  # Of two batches, a small one limits the comparison as much as a large one.
            factor = max(factor, inflation(batch, column[known], continuous, weigh_alike=True))
        # Samples that are dealt out at random have this much.
        by_chance = (len(batch) - 1) / max(len(batch) - n_batches, 1)
        if factor > _MOST_INFLATION * by_chance:
            lopsided.append(name)
    if lopsided:
        warn(
            f"{UNBALANCED}: the batch nearly tells {listing(lopsided)}. The corrected values serve "
            "for plots and predictions, but a test of differential expression on them would give false discoveries. "
            "Test the uncorrected values with the batch in the model, as "
            f"{either('cs.tl.differential_expression', 'condo-sc test')} does."
        )


def inflation(batch: np.ndarray, column: pd.Series, continuous: bool, weigh_alike: bool = False) -> float:
    """The variance of a confounder's estimated effect, over what a test that leaves out the batch takes it to be.

    That is 1 / (1 - R²), where R² is the share of the confounder's variance that the batch explains. The levels of a
    factor are pooled. `weigh_alike` counts the batches as if they were of one size.
    """
    batch = pd.factorize(batch)[0]
    sizes = np.bincount(batch)
    if continuous:
        numbers = column.to_numpy(float)
        numbers = (numbers - numbers[0]) / (np.ptp(numbers) or 1)
        means = (np.bincount(batch, numbers) / sizes)[:, None]
        variances = np.bincount(batch, (numbers - means[batch, 0]) ** 2) / sizes
    else:
        codes, levels = pd.factorize(column.astype(str))
        counts = np.bincount(batch * len(levels) + codes, minlength=len(sizes) * len(levels))
        means = counts.reshape(len(sizes), -1) / sizes[:, None]
        variances = 1 - (means**2).sum(axis=1)
    weight = np.full(len(sizes), 1 / len(sizes)) if weigh_alike else sizes / sizes.sum()
    between, within = weight @ ((means - weight @ means) ** 2).sum(axis=1), weight @ variances
    if between < 1e-12:
        return 1.0
    return float(1 + between / within) if within > 1e-12 else np.inf
