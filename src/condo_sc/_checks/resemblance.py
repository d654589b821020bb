"""Which labels of one batch resemble which of another, from the labels' mean profiles."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .links import LabelModel


@dataclass(frozen=True)
class Profiles:
    """The labels that one batch holds."""

    labels: np.ndarray
    """(labels,) their numbers, which mean the same in every batch, in rising order."""
    sizes: np.ndarray
    """(labels,) numbers of cells."""
    means: np.ndarray
    """(labels, genes)."""
    variance: np.ndarray
    """(genes,) within labels."""
    used: np.ndarray
    """All the batch's labels, with those that have too few cells for a profile."""


class Finding(NamedTuple):
    """A label of one batch whose cells look like those that the other batch calls `matches`."""

    label: int
    matches: tuple[int, ...]


@dataclass(frozen=True)
class Resemblance:
    """The first batch's labels against the second's, under the likeliest hypothesis."""

    labels: tuple[np.ndarray, np.ndarray]
    distance: np.ndarray
    """(first's labels, second's labels) squared, as a share of that between two labels of one batch."""
    findings: tuple[list[Finding], list[Finding]]
    """The labels of each batch that are at odds with the other's."""

    @classmethod
    def between(cls, first: Profiles, second: Profiles, genes: np.ndarray) -> "Resemblance":
        """Compare on the `genes` that are marked, scaled so that a label has a radius of one."""
        variance = (first.variance + second.variance) / 2
        weight = genes / (variance + variance[genes].mean())
        weight /= variance @ weight
        # Only distances matter, so a few coordinates that keep them stand in for the genes.
        means = (np.vstack([first.means, second.means]) - second.means.mean(axis=0)) * np.sqrt(weight)
        values, vectors = np.linalg.eigh(means @ means.T)
        labels = np.append(first.labels, second.labels)
        model = LabelModel(
            points=vectors * np.sqrt(np.maximum(values, 0) * len(values)),
            noise=np.concatenate([side.variance @ weight / side.sizes for side in (first, second)]),
            labels=labels,
            first=np.arange(len(labels)) < len(first.labels),
            private=~np.append(np.isin(first.labels, second.used), np.isin(second.labels, first.used)),
        )
        links = model.fit()
        found: tuple[list[Finding], list[Finding]] = [], []
        # Batches that share no name make no claim that could be wrong.
        for link in links > 0 if model.shared.any() else ():
            ends = labels[link & model.first].tolist(), labels[link & ~model.first].tolist()
            for findings, (own, matches) in zip(found, (ends, ends[::-1]), strict=True):
                if len(own) == 1 and own != matches:
                    findings.append(Finding(own[0], tuple(matches)))
        gaps, noise = model.gaps(links)
        # Half of the noise is left in, or a label of two cells could resemble anything.
        return cls((first.labels, second.labels), np.maximum(gaps - noise / 2, noise / 2) / model.spread, found)

    @property
    def shared(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows and columns of the labels that both batches use."""
        return np.intersect1d(*self.labels, assume_unique=True, return_indices=True)[1:]

    @property
    def similarity(self) -> np.ndarray:
        """One for the same profile, and zero from the mean distance between the labels of a batch."""
        return np.maximum(1 - self.distance, 0)

    @property
    def nearest(self) -> np.ndarray:
        """For each label of the first batch, the column of the one that it most resembles."""
        return self.distance.argmin(axis=1)

    def reversed(self) -> "Resemblance":
        return Resemblance(self.labels[::-1], self.distance.T, self.findings[::-1])
