"""Working out the `Values` of a matrix from some of its rows.

Each test follows from how such values arise, and none from the number of rows or from the container.
"""

import math
from dataclasses import replace

import numpy as np

from .._stats.genes import top_genes
from .._stats.sample import thin
from .values import AMOUNTS, Kind, Values

LARGEST_LOG = 40
"""The base 2 logarithm of 1e12, which no instrument reports."""
BASES = (math.e, 2.0, 10.0)
# With fewer features there is nothing to go by.
_FEWEST_GENES = 5
# Of the range of the values: what float32 arithmetic, or six digits in a table, may leave of a difference.
_ROUNDING = 1e-6
# What holds for this share of the rows holds for the matrix, in which a few may have failed.
_NEARLY_ALL = 0.9
# Counts vary at least as Poisson's do, with a variance as large as their mean. The logarithms of abundant genes have
# a tenth of that, and counts that were thinned, as by the removal of ambient RNA, somewhat less than all of it.
_DISPERSED, _ABUNDANT_GENES = 0.6, 30
# Amounts have a long tail: a row's largest is over this many times a high one, and its square times a low one.
_WIDE = 3
# A background that was subtracted leaves fewer negative values than this share, and centring more.
_FEW_NEGATIVE = 0.2
# From this many rows on, deviations that are near one are so by design and not by chance.
_MANY_ROWS = 100
# How much is looked at: whole rows of about so many values, so many genes of all rows, and a row's lowest values.
_VALUES, _FEWEST_ROWS, _MOST_ROWS, _GENES, _LATTICE_VALUES = 2**15, 6, 32, 256, 12


def recognise(rows: np.ndarray, stated: Values | None = None) -> Values:
    """`rows` are dense. `stated` is what the annotations say of them, which counts only where they bear it out."""
    stated, (rows, genes) = stated or Values(), _samples(rows)
    if not rows.size:
        return Values()
    kind, floor = _kind(rows, genes, stated), _floor(rows)
    found = Values(kind, _is_whole(rows), floor=floor, cells=_has_dropouts(genes))
    if kind is not Kind.LOGS:
        holes = kind in (*AMOUNTS, Kind.OTHER) and _has_holes(rows, kind)
        return replace(found, size=_common_total(rows), floor=None if kind in AMOUNTS else floor, holes=holes)
    base = _base(rows, floor)
    # The zeros of logged reads are true ones, also once a correction has moved every cell's other values.
    reads = stated.normalisation.get("method") == "log_cpm" or stated.cells
    holes = base is None and not reads and _has_holes(rows, kind)
    if base is None or base == stated.base:
        base, found = stated.base, replace(found, normalisation=stated.normalisation, size=stated.size)
    size = None if base is None or floor is None else _common_total(_unlogged(rows, base, floor))
    return replace(found, base=base, size=size or found.size, holes=holes)


def logarithm_of(rows: np.ndarray) -> Values:
    """Of rows that are known to be logarithms, just the base and the size that they show."""
    if len(rows := _samples(rows)[0]) < 3 or (base := _base(rows, floor := _floor(rows))) is None:
        return Values(Kind.LOGS)
    return Values(Kind.LOGS, base=base, size=None if floor is None else _common_total(_unlogged(rows, base, floor)))


def kind_of(rows: np.ndarray, stated: Values | None = None) -> Kind:
    """The kind alone, which is quicker."""
    rows, genes = _samples(rows)
    return _kind(rows, genes, stated or Values()) if rows.size else Kind.OTHER


def rounding_error(values: np.ndarray) -> float:
    """The difference below which two of these values count as equal."""
    low, high = np.fmin.reduce(values, axis=None, initial=np.inf), np.fmax.reduce(values, axis=None, initial=-np.inf)
    return float(_ROUNDING * (high - low + max(-low, high) / 8)) if low <= high else 0.0


def _samples(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A few whole rows, and some genes of all the rows, with NaN for infinities.

    Rows and genes that hold nothing are left out, but for two genes of zeros, which show the floor.
    """
    filled = np.flatnonzero(
        (np.fmax.reduce(rows, axis=1, initial=0) > 0) | (np.fmin.reduce(rows, axis=1, initial=0) < 0)
    )
    few = rows[thin(filled, int(np.clip(_VALUES // rows.shape[1], _FEWEST_ROWS, _MOST_ROWS)))]
    few[np.isinf(few)] = np.nan
    held = np.abs(few) > 0
    few, kept = few[held.any(axis=1)], held.any(axis=0)
    genes = rows[np.ix_(filled, thin(np.flatnonzero(kept), _GENES))]
    genes[np.isinf(genes)] = np.nan
    kept[np.flatnonzero(~kept & (few[:1] == 0).any(axis=0))[:2]] = True
    return few.compress(kept, axis=1), genes


def _kind(rows: np.ndarray, genes: np.ndarray, stated: Values) -> Kind:
    top, signed = np.median(np.fmax.reduce(rows, axis=1)), bool((rows < -rounding_error(rows)).any())
    if _is_whole(rows) and np.nanmax(rows) > 1:
        return Kind.UNLOGGED if np.isnan(rows).any() or _has_holes(rows, Kind.COUNTS) else Kind.COUNTS
    if rows.shape[1] < _FEWEST_GENES:
        return Kind.LOGS if stated.kind is Kind.LOGS and top <= LARGEST_LOG else Kind.OTHER
    if signed and (rows < 0).mean() > _FEW_NEGATIVE and (centred := _centred(genes, stated)):
        return centred
    if not signed and _have_unit_spread(genes) and _base(rows, _floor(rows)) is None:
        return Kind.SCALED
    if not signed and stated.kind is not Kind.LOGS and _are_proportions(rows):
        return Kind.PROPORTIONS
    sizes = np.abs(rows)
    weak, strong = np.quantile(thin(sizes[sizes > 0], _VALUES // 8), [0.25, 0.9])
    small = top <= LARGEST_LOG and not (top > _WIDE**2 * weak and _common_total(rows))
    if small and (stated.kind is Kind.LOGS or top <= _WIDE * strong or _base(rows, _floor(rows))):
        return Kind.LOGS
    if _are_amounts(rows, top, weak):
        return Kind.COUNTS if not signed and _could_be_counts(rows) else Kind.UNLOGGED
    return Kind.OTHER


def _is_whole(rows: np.ndarray) -> bool:
    # From 2**23 up, every float32 is a whole number.
    return not ((rows < 0).any() or (rows > np.floor(rows)).any()) and bool(((rows > 0) & (rows < 2**20)).any())


def _moments(rows: np.ndarray, used: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(genes,) the number, mean and variance of the `used` values."""
    n = used.sum(axis=0)
    mean = np.where(used, rows, 0).sum(axis=0) / np.maximum(n, 1)
    return n, mean, np.square(np.where(used, rows - mean, 0)).sum(axis=0) / np.maximum(n - 1, 1)


def _are_amounts(rows: np.ndarray, top: float, weak: float) -> bool:
    """`top` is a usual row's largest value, and `weak` a low one."""
    if (rows < 0).mean() > _FEW_NEGATIVE:
        return False
    if top > _WIDE**2 * weak and (top > LARGEST_LOG or _common_total(rows)):
        return True
    abundant = rows[:, top_genes(np.where(rows > 0, rows, 0).sum(axis=0), _ABUNDANT_GENES)]
    n, mean, variance = _moments(abundant, abundant > 0)
    mean, variance = mean[n > 1], variance[n > 1]
    if not len(mean):
        return False
    return bool(
        np.median(np.sqrt(variance) / mean) > 0.1 if top > LARGEST_LOG else np.median(variance / mean) > _DISPERSED
    )


def _could_be_counts(rows: np.ndarray) -> bool:
    """Counts are never missing, differ in their totals, and are as noisy as Poisson's in the weaker genes too."""
    if np.isnan(rows).any() or _common_total(rows) or _has_holes(rows, Kind.COUNTS) or np.median(rows) > 1e5:
        return False
    if len(rows) < 2:
        return True
    mean = rows.mean(axis=0)
    weak = (mean > 0) & (mean <= np.median(mean[mean > 0]))
    return bool(np.median(rows[:, weak].var(axis=0, ddof=1) / mean[weak]) > _DISPERSED * 2 / 3)


def _centred(rows: np.ndarray, stated: Values) -> Kind | None:
    """None unless the genes lie around zero. They may be scaled, or be ratios or residuals in units of their own."""
    n, mean, variance = _moments(rows, ~np.isnan(rows))
    if not (varies := variance > 0).any() or np.mean(mean**2) > 2 * np.mean(variance):
        return None
    n, mean, sd = n[varies], mean[varies], np.sqrt(variance[varies])
    low, middle, high = np.quantile(sd, [0.25, 0.5, 0.75])
    exact = high < 1.001 * low and np.median(np.abs(mean)) < 1e-3 * middle
    # Among some of the rows that were scaled, means and deviations are off by their sampling error.
    error = 1 / np.sqrt(np.median(n))
    alike = (
        len(rows) >= _MANY_ROWS
        and abs(middle - 1) < 0.15
        and np.median(np.abs(mean)) < 0.15
        and high < (1 + 3 * error) * low
    )
    # The zeros of sparse data end up below zero, at a different value in each gene.
    shifted_zeros = _floor(rows) is None and _has_dropouts(rows)
    said = stated.kind is Kind.SCALED or (stated.floor == 0 and _floor(rows) is None)
    if exact or alike or shifted_zeros or said:
        return Kind.SCALED
    return Kind.OTHER if _floor(rows) is None else None


def _have_unit_spread(rows: np.ndarray) -> bool:
    """Whether the genes' deviations are all one, as far as their numbers of detected values can show it."""
    detected, sd = np.count_nonzero(rows > 0, axis=0), np.sqrt(_moments(rows, ~np.isnan(rows))[2])
    if (told := detected >= max(3, len(rows) / 10)).sum() < _FEWEST_GENES:
        return False
    low, high = np.quantile(sd[told], [0.25, 0.75])
    alike = len(rows) >= _MANY_ROWS and high < (1 + 1.5 / np.sqrt(np.median(detected[told]))) * low
    # The deviation of a logarithm can be near one too, but not at every rate of detection.
    by_rate = np.array_split(sd[told][np.argsort(detected[told], kind="stable")], _FEWEST_GENES)
    level = all(abs(np.median(part) - 1) < 0.12 for part in by_rate)
    return bool(level and (alike or high < 1.001 * low) and (rows == 0).any())


def _are_proportions(rows: np.ndarray) -> bool:
    largest = np.fmax.reduce(rows, axis=0)
    whole = 1 if largest.max() <= 1 else 100
    if largest.max() > whole:
        return False
    if np.allclose(np.nansum(rows, axis=1), whole, rtol=0.01):
        return True
    return bool(np.mean(largest > 0.75 * whole) > 0.1 and (whole == 1 or np.nanquantile(rows, 0.05) < 25))


def _floor(rows: np.ndarray) -> float | None:
    """The lowest value, if nearly every row has it."""
    tolerance, lowest = rounding_error(rows), np.fmin.reduce(rows, axis=1)
    floor = float(np.median(lowest))
    shared = np.mean(np.abs(lowest - floor) <= tolerance) >= _NEARLY_ALL
    if not (shared and (np.abs(rows - floor) <= tolerance).any(axis=0).sum() > 1):
        return None
    return 0.0 if abs(floor) <= tolerance else float(f"{floor:.7g}") if len(rows) > 2 else None


def _has_dropouts(rows: np.ndarray) -> bool:
    """In bulk samples only weak genes go undetected. Whatever the scale, undetected values tie at a gene's lowest."""
    lowest = np.fmin.reduce(rows, axis=0)
    varies = np.fmax.reduce(rows, axis=0) > lowest
    if len(rows) < 2 or not varies.any():
        return False
    ties = (np.count_nonzero(rows == lowest, axis=0) - 1)[varies] / (len(rows) - 1)
    return bool(np.median(ties) > 0.02 and ties.mean() > 0.1 and np.quantile(ties, 0.3) > 0)


def _has_holes(rows: np.ndarray, kind: Kind) -> bool:
    """A gene that is truly absent from some samples is weak in others, so values just above zero are common."""
    code = np.nanmin(rows)
    if rows.shape[1] < _FEWEST_GENES or (code and (rows == code).any(axis=0).sum() < 2) or code == np.nanmax(rows):
        return False
    if code > 0 and kind in AMOUNTS:
        return False
    rows = rows - code
    positive = rows[rows > 0]
    lowest = np.partition(positive, rank := len(positive) // 200)[rank]
    if lowest < (30 if kind in AMOUNTS else max(0.4 * np.median(positive), 2.5)):
        return False
    # Normalising a shallow library makes one read large, but then many of its genes share that value.
    lifted = np.where(rows > 0, rows, np.nan)
    ties = np.count_nonzero(lifted == np.fmin.reduce(lifted, axis=1)[:, None]) - len(rows)
    if ties > max(0.01 * len(positive), 3):
        return False
    n, mean, variance = _moments(rows, rows > 0)
    holed = (n > 1) & (rows == 0).any(axis=0)
    return bool(holed.any() and (kind in AMOUNTS or np.median(np.sqrt(variance[holed]) / mean[holed]) < 1 / 7))


def _base(rows: np.ndarray, floor: float | None) -> float | None:
    """The base under which the rows are multiples of one read each, or else all have one total."""
    lowest = [np.unique(row[~np.isnan(row)])[:_LATTICE_VALUES] for row in thin(rows, 2 * _FEWEST_ROWS)]
    # Values that were rounded are evenly spaced as they stand.
    telling = [row for row in lowest if len(row) > 2 and not _evenly_spaced(row)]
    for base in BASES:
        if telling and np.mean([_evenly_spaced(_unlogged(row, base, row[0])) for row in telling]) > 2 / 3:
            return base
    if floor is None or len(rows) < 3:
        return None
    return next((base for base in BASES if _common_total(_unlogged(rows, base, floor))), None)


def _evenly_spaced(ascending: np.ndarray) -> bool:
    """Whether every step is a small multiple of the shortest."""
    steps = np.diff(ascending)
    steps /= max(steps.min(), 1e-3 * steps.max(), 1e-300)
    return bool(steps.min() > 0.99 and np.abs(steps - steps.round()).max() < 0.01)


def _unlogged(values: np.ndarray, base: float, floor: float) -> np.ndarray:
    return np.exp(np.minimum(values, 2 * LARGEST_LOG) * math.log(base)) - base ** min(floor, 2 * LARGEST_LOG)


def _common_total(rows: np.ndarray) -> float | None:
    totals = np.nansum(rows, axis=1)
    usual = float(np.median(totals))
    agree = len(rows) > 2 and usual > 0 and np.mean(np.abs(totals - usual) < 1e-4 * usual) >= _NEARLY_ALL
    return float(f"{usual:.4g}") if agree else None
