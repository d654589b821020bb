"""The description of a matrix's values, which is stored with whatever is learned from them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from .._utils.messages import either

SAME_SIZE = 1.3
"""Totals that differ by less than this factor count as one normalisation, as the medians of two like runs do."""
SAME_SIZE_OF_A_QUERY = 4.0
"""The same for a reference and a query, whose own fit takes a smaller difference for a part of its batch effect."""


class Kind(StrEnum):
    """The names are stored, so they never change."""

    COUNTS = "counts"
    """Reads, whole or estimated."""
    UNLOGGED = "unlogged"
    """Other amounts: normalised counts, or intensities."""
    LOGS = "logs"
    SCALED = "scaled"
    """Each gene has been given the same spread."""
    PROPORTIONS = "proportions"
    OTHER = "other"


AMOUNTS = (Kind.COUNTS, Kind.UNLOGGED)


@dataclass(frozen=True)
class Values:
    """A field that the values do not show is None."""

    kind: Kind = Kind.OTHER
    whole: bool = False
    """Whether all are whole numbers from zero up."""
    base: float | None = None
    """Of the logarithm."""
    size: float | None = None
    """What every row sums to, before any logarithm."""
    floor: float | None = None
    """The value of whatever was not detected."""
    holes: bool = False
    """Whether zeros, or a code such as -999, lie so far below all else that they must stand for missing ones."""
    cells: bool = False
    """Whether even abundant genes go undetected in some rows, as in single cells and not in bulk samples."""
    normalisation: Mapping[str, Any] = field(default_factory=dict)
    """If this package took the logarithms: its `method`, and what it needs to treat new samples alike."""

    def __str__(self) -> str:
        if self.kind is Kind.COUNTS:
            return "whole numbers, like raw counts" if self.whole else "not logged, like estimated counts"
        if self.kind is Kind.LOGS:
            return "logarithms" + (f" to base {_base(self.base)}" if self.base else "")
        return {
            Kind.UNLOGGED: "not logged, like normalised counts or intensities",
            Kind.SCALED: "scaled gene by gene, as after sc.pp.scale",
            Kind.PROPORTIONS: f"like relative abundances, and sum to {self.size:g}"
            if self.size
            else "like proportions or methylation beta values",
            Kind.OTHER: "of no kind that is known",
        }[self.kind]

    @property
    def way_to_logs(self) -> str:
        """How to get from these values to ones that can be corrected."""
        if self.kind is Kind.COUNTS and self.whole:
            return either(
                "Run sc.pp.normalize_total and sc.pp.log1p first, or cs.pp.log_cpm for bulk samples.",
                "Normalise and log single cells first, or pass --log-cpm for bulk samples.",
            )
        if self.kind in AMOUNTS:
            return either(
                "Take logarithms first: sc.pp.normalize_total and sc.pp.log1p for cells, cs.pp.log_cpm for the reads "
                "of bulk samples, or cs.pp.log_intensities for intensities.",
                "Pass --log-cpm for the reads of bulk samples, or --log-intensities for intensities.",
            )
        if self.kind is Kind.PROPORTIONS:
            return "Take logarithms or centred log ratios first." if self.size else "Take logits (M-values) first."
        return "Use the log-normalised values from before they were scaled."

    def conflict(self, usual: "Values", same_size: float = SAME_SIZE) -> str | None:
        """How these values were surely normalised otherwise than the `usual` ones, if they were."""
        if self._is_another_kind(usual) or (self.base and usual.base and not math.isclose(self.base, usual.base)):
            return f"they are {self}, and those were {usual}"
        if self.size and usual.size and max(self.size / usual.size, usual.size / self.size) > same_size:
            return f"each row sums to {self.size:,.0f} before any logarithm, and those summed to {usual.size:,.0f}"
        # The pseudocount of log_cpm follows the depth of the samples.
        floors = (
            self.floor is not None and usual.floor is not None and usual.kind is Kind.LOGS and not usual.normalisation
        )
        if floors and not math.isclose(self.floor, usual.floor, abs_tol=1e-3):  # type: ignore[arg-type]
            return f"their undetected values are {self.floor:.3g}, and those were {usual.floor:.3g}"
        return None

    def _is_another_kind(self, usual: "Values") -> bool:
        kinds = {self.kind, usual.kind}
        if kinds & set(AMOUNTS):
            return bool(kinds & {Kind.LOGS, Kind.SCALED})
        if kinds != {Kind.LOGS, Kind.SCALED}:
            return False
        # A few scaled cells can pass for logarithms, but not for ones that show their base.
        return bool(self.base or usual.base or (self.kind is Kind.SCALED and self.floor is None))


def _base(base: float) -> str:
    return "e" if math.isclose(base, math.e) else f"{base:.3g}"
