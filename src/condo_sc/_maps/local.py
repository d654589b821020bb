"""A scale and a shift for each gene in each cell state, blended for each cell from its own expression."""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import numpy as np

from .._matrix.blend import Group, Source, Tables, blend_all, blend_stored, weigh
from .._matrix.lift import Lifted, Lifts, draw, map_and_lift
from .._matrix.memory import InMemory
from .._matrix.operation import Assignment, Form
from .._matrix.project import Directions
from .._matrix.rows import Rows
from .._utils.messages import warn
from .base import NAMES, Map, Status
from .lifting import LIFT_ARRAYS, Lifting, are_lifts
from .recognise import Classifier, Landmarks
from .scale_shift import ScaleShift
from .whole_lifts import lift_whole

BY_STATE_AND_GENE = ("scale", "shift", "lift", "centre", "discriminant")
BY_SOURCE_AND_GENE = ("sharpness", "load")
BY_STATE = ("offset", "usual", "spread")
# With under this share of the evidence that told a source's states apart, its cells get the shared map.
_LEAST_EVIDENCE = 0.25


@dataclass(frozen=True)
class Local(Map):
    """The states of all sources follow each other along the first axis of the arrays."""

    shared: ScaleShift
    """The map of a cell that is like none of its source's states. If it moves zeros, so do they."""
    source: np.ndarray
    """(states,) ascending."""
    names: np.ndarray
    """(states,) text."""
    scale: np.ndarray
    shift: np.ndarray
    """(states, genes) what each adds to the shared map's."""
    lift: np.ndarray
    """(states, genes) what a zero that is lifted or moved becomes, on average."""
    ceiling: float
    """The states take no value above this, unless the shared map does."""
    centre: np.ndarray
    discriminant: np.ndarray
    """(states, genes); a cell's log odds are its products with these, taken from the mean centre, plus `offset`."""
    offset: np.ndarray
    sharpness: np.ndarray
    load: np.ndarray
    """(sources, genes), as in :class:`.Landmarks`."""
    usual: np.ndarray
    spread: np.ndarray
    """(states,) mean and deviation of the distance of a state's own cells from its centre."""
    lift_share: np.ndarray = field(default_factory=lambda: np.empty(0))
    lift_width: np.ndarray = field(default_factory=lambda: np.empty(0))
    """(states, genes) as in the shared map, if that is a :class:`.Lifting`. A cell takes its likeliest state's."""
    counts_all: bool = False
    """For a map of release 0.2: whether genes that it does not correct count in :func:`.lift_whole`."""

    @property
    def _by_gene(self) -> tuple[str, ...]:
        """The names of its (states, genes) arrays."""
        return BY_STATE_AND_GENE + ("lift_share", "lift_width") * isinstance(self.shared, Lifting)

    @property
    def reads_names(self) -> bool:
        return isinstance(self.shared, Lifting)

    @property
    def fitted_genes(self) -> np.ndarray:
        return self.shared.fitted_genes

    def parameters(self) -> dict[str, np.ndarray]:
        shared = self.shared.parameters()
        lifted = np.array([(self.lift[states] > 0).any(axis=0) for states in self._states])
        return shared | {"lifted": lifted | shared.get("lifted", False)}

    def by_state(self) -> dict[str, np.ndarray]:
        return {
            "source": self.source,
            "state": self.names,
            "scale": self.shared.scale[self.source] + self.scale,
            "shift": self.shared.shift[self.source] + self.shift,
            "lift": self.lift,
        } | ({"lift_share": self.lift_share} if isinstance(self.shared, Lifting) else {})

    def is_sound(self, n_sources: int, n_genes: int) -> bool:
        n_states = self.source.size
        shapes = dict.fromkeys(self._by_gene, (n_states, n_genes)) | dict.fromkeys(BY_STATE, (n_states,))
        shapes |= dict.fromkeys(BY_SOURCE_AND_GENE, (n_sources, n_genes))
        arrays = {name: getattr(self, name) for name in shapes}
        return bool(
            self.shared.is_sound(n_sources, n_genes)
            and all(array.shape == shapes[name] and np.isfinite(array).all() for name, array in arrays.items())
            and (not self.reads_names or are_lifts(self.lift_share, self.lift, self.lift_width))
            and self.source.shape == self.names.shape == (n_states,)
            and (np.diff(self.source, prepend=0, append=n_sources - 1) >= 0).all()
        )

    def reindex(self, genes: np.ndarray) -> "Local":
        arrays: dict[str, Any] = {
            name: np.where(genes >= 0, getattr(self, name).take(genes, axis=1), 0)
            for name in self._by_gene + BY_SOURCE_AND_GENE
        }
        result = replace(self, shared=self.shared.reindex(genes), spread=self.spread.copy(), **arrays)
        if len(np.unique(genes[genes >= 0])) == self.scale.shape[1]:
            return result
        kept = np.ones(len(self.source), bool)
        for source, states in enumerate(self._states):
            share = result._evidence(source) / self._evidence(source)
            if share.min() < _LEAST_EVIDENCE:
                kept[states] = False
            else:
                # The genes that remain stand in for the others, and distances are less sure.
                result.discriminant[states] /= share[0]
                result.spread[states] = np.hypot(self.spread[states], np.log(share[1]) / 8)
        if kept.all():
            return result
        warn(
            "The data lack most of the genes by which the correction tells cell states apart, so those cells get the "
            "map that all states share. Apply the correction before selecting genes."
        )
        arrays = {name: getattr(result, name)[kept] for name in ("source", "names", *self._by_gene, *BY_STATE)}
        return replace(result, **arrays)

    def _evidence(self, source: int) -> np.ndarray:
        """How much the genes say of which state a cell is in, and of whether it is in any."""
        states = self._states[source]
        centre = self.centre[states].astype(float)
        if not len(centre):
            return np.ones(2)
        between = np.sum(self.discriminant[states] * (centre - centre.mean(axis=0)))
        return np.maximum([between, self.load[source].sum()], 1e-100)

    def result(self, given: Form) -> Form:
        return self.shared.result(given)

    def apply(self, block: InMemory, cells: Assignment) -> Any:
        if not self.shared.keep_zeros:
            return blend_all(block, cells.source, self._sources, [self.lift[states] for states in self._states])

        def plan(matrix: Rows, rows: np.ndarray, span: slice) -> tuple[Lifted, Any]:
            groups = list(weigh(matrix, rows, cells.source[span], self._sources))
            return self._lifted(matrix, rows, cells[span], groups), partial(blend_stored, matrix, rows, groups)

        return map_and_lift(block, plan)

    def _lifted(self, matrix: Rows, rows: np.ndarray, cells: Assignment, groups: list[Group]) -> Lifted:
        if not isinstance(self.shared, Lifting):
            counted = self.counts_all | (self.shared.status != Status.SKIPPED)
            return lift_whole(matrix, rows, groups, [self.lift[states] for states in self._states], counted)
        tables = np.full(len(rows), -1)
        for source, places, weights, _ in groups:
            own = np.append(np.arange(len(self.source))[self._states[source]], len(self.source) + source)
            tables[places] = own[np.c_[weights, 1 - weights.sum(axis=1)].argmax(axis=1)]
        return draw(matrix, rows, cells.source, tables, cells.technical[NAMES], self._lifts)

    @cached_property
    def _lifts(self) -> Lifts:
        """A table for each state, and then the shared one of each source."""
        assert isinstance(self.shared, Lifting)
        tables = (np.vstack([getattr(self, name), getattr(self.shared, name)]) for name in LIFT_ARRAYS)
        return Lifts.of(self.shared.key, np.append(self.source, np.arange(len(self.load))), *tables)

    @cached_property
    def _states(self) -> list[slice]:
        """Where each source's states are."""
        return [slice(*edges) for edges in pairwise(np.searchsorted(self.source, range(len(self.load) + 1)))]

    @cached_property
    def _sources(self) -> list[Source]:
        sources: list[Source] = []
        shared = self.shared._table
        for source, states in enumerate(self._states):
            change = np.stack([self.scale[states], self.shift[states]], axis=-1)
            tables = Tables(shared.genes[source], change, float(self.ceiling), shared.ceiling[source])
            sources.append((self._classifier(source, states).weigh if len(change) else None, tables))
        return sources

    def _classifier(self, source: int, states: slice) -> Classifier:
        landmarks = Landmarks.of(self.centre[states], self.sharpness[source], self.load[source])
        axes = Directions.of(self.discriminant[states], landmarks.centre.mean(axis=0, dtype=float))
        return Classifier(landmarks, axes, self.offset[states], self.usual[states], self.spread[states])
