"""Matching and integrating an AnnData: the steps that the public functions and the command share."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._checks.labels import check_labels
from .._correction.correction import Correction
from .._design.design import build_design
from .._design.labels import Labels
from .._design.overlap import overlap_table
from .._design.within import balance, is_crossed
from .._fit.engine import estimate
from .._fit.inspect import MAX_MIXED_FEATURES
from .._fit.notes import Notes
from .._fit.options import Options
from .._fit.request import Fitted, Request
from .._matrix.memory import InMemory
from .._states.checks import check_matches, check_padding, linked_groups
from .._states.components import Components, find_components
from .._states.embed import embed
from .._states.match import Matching, match_cells
from .._stats.sample import members, thin_groups
from .._summary.profile import remember_rows
from .._summary.summary import FEWEST_STORED, summarise
from .._utils.messages import inform, noting_warnings, option, reading_again, warn
from .._values.values import AMOUNTS, Kind
from .claims import Output, check_key, claim, name_record, spare_counts
from .columns import read_batches, read_labels, read_types, warn_of_unassigned
from .correcting import EMBEDDING, for_fitted_cells
from .genes import marked_genes, own_columns, select_genes
from .parts import Parts
from .reader import Input, Probe
from .slots import Slot
from .writer import Result, inferred_labels

STATE_KEY = "condo_state"
MAX_LABELS, MAX_STRENGTH = 1000, 10
_RECORDED = Options(transform_type="local", model="mixture", keep_zeros=False, nonnegative=False)
_COMPONENTS, _TABULATED_CELLS = 30, 2**17


@dataclass(frozen=True)
class States:
    """What matching found, before anything is written."""

    parts: Parts
    probe: Probe
    components: Components
    matching: Matching
    groups: np.ndarray
    """(batches,) the same for those that states tie together."""
    column: pd.Series
    label_key: str | None

    @property
    def batches(self) -> Labels:
        """From the largest down."""
        return self.parts.batches

    def result(self, adata: AnnData, call: str) -> Result:
        contents = self.column.array, self.matching.confidence.astype(np.float32)
        arrays = dict(zip(state_slots(str(self.column.name)), contents, strict=True))
        return inferred_labels(adata, call, self.label_key, arrays)

    def __str__(self) -> str:
        missing = int(self.column.isna().sum())
        return (
            f"Found {len(self.column.cat.categories):,} states in {len(self.batches.labels):,} batches; "
            f"{missing:,} of {len(self.column):,} cells have no counterpart."
            + ("" if self.matching.model.converged else " The fit stopped before it had converged.")
        )


def state_slots(key: str) -> list[Slot]:
    return [Slot("obs", key), Slot("obs", f"{key}_confidence")]


def find_states(
    source: Input,
    parts: Parts,
    label_key: str | None,
    key: str,
    genes: Any,
    options: Options,
    n_comps: int = _COMPONENTS,
) -> States:
    adata = source.adata
    for column in (*parts.technical, *parts.conditions):
        if column.key in (key, f"{key}_confidence", label_key):
            held = "batches" if any(column is one for one in parts.technical) else "conditions"
            raise ValueError(
                f"{column.key!r} holds the {held}, and cannot hold labels or states too. Name another column."
            )
    labels = _given_labels(adata, label_key)
    marked = marked_genes(source) if genes is None else None
    columns = np.flatnonzero(select_genes(source, genes) if marked is None else marked)
    probe = source.probe(parts.batches)
    source.require(probe.values, set(Kind) - set(AMOUNTS), "Depth and a few large genes would decide the states")
    components = find_components(source.matrix, parts.codes, columns, n_comps, source.genes.to_numpy(str))
    if not components.points.shape[1]:
        raise ValueError(f"The cells of each batch are all alike in {str(source.slot)!r}, so there are no states.")
    parts = parts.ranked(components.ranking)
    batches = parts.batches
    check_padding(batches, parts.of(batches), components.padding)
    levels = [parts.of(column) for column in (*parts.technical, *parts.conditions)]
    matching = match_cells(components, parts.of(batches), levels, labels.codes, options.n_jobs)
    groups = linked_groups(batches.codes, matching.state)
    check_matches(batches, labels.codes, matching.state, groups)
    values = pd.Series(_name_states(matching.state, labels.labels), adata.obs_names, name=key)
    states = States(parts, probe, components, matching, groups, values, label_key)
    inform(str(states))
    return states


def plan_integration(
    source: Input,
    batch_key: str | Sequence[str],
    label_key: str | None,
    options: Options,
    *,
    n_comps: int,
    confounder_keys: str | Sequence[str] | None = None,
    strength: float = 1.0,
    key_added: str | None = None,
    layer_added: str | None = None,
    genes: Any = None,
    copy: bool = False,
) -> tuple[States, Result]:
    """The states, the embedding, and the corrected genes if they were asked for."""
    if isinstance(n_comps, bool) or not isinstance(n_comps, Integral) or not 2 <= n_comps <= MAX_MIXED_FEATURES:
        raise ValueError(f"{option('n_comps', n_comps)} must be a whole number from 2 to {MAX_MIXED_FEATURES}.")
    if isinstance(strength, bool) or not isinstance(strength, Real) or not 0 <= float(strength) <= MAX_STRENGTH:
        raise ValueError(f"{option('strength', strength)} must be a number from 0 to {MAX_STRENGTH}.")
    key, output, gene_output = _claim(source, key_added, layer_added, copy)
    with noting_warnings() as heard:
        parts = Parts.read(source.adata, batch_key, confounder_keys)
        if len(parts.conditions) > 1 and gene_output is not None:
            raise ValueError(
                f"{option('layer_added')} keeps one condition in the genes, and {option('confounder_keys')} names "
                "several. Join them into one column."
            )
        states = find_states(source, parts, label_key, key, genes, options, n_comps)
        parts, batches = states.parts, states.batches
        fate = f"get no state. They are placed as those of {batches.labels[0]!r}, the largest batch, are"
        warn_of_unassigned(batches, fate if gene_output is None else f"{fate}, and their genes are left unchanged")
        design = parts.design if parts.conditions else None
        embedding = embed(
            states.components, states.matching, parts.of(batches), design, n_comps, float(strength), options.n_jobs
        )
        if (width := embedding.points.shape[1]) < n_comps and not source.slot.embedding:
            warn(f"The embedding has {width} components, not {n_comps}: the cells vary in no more directions.")
        overlap = _compare_states(states, options.n_jobs)
    profile = [] if source.slot.embedding else remember_rows(states.probe.rows, source.genes)
    kept = [column.key for column in parts.conditions]
    notes = Notes(profile=profile, exposes=_exposure(states, width), kept=kept)
    target, *sources = batches.labels
    used, values = replace(_RECORDED, rng=options.rng), states.probe.values
    fitted = Fitted(embedding.map, batches.key, (key,), tuple(sources), target, (), overlap, used, values, notes)
    asked = {"n_comps": int(n_comps), "label_key": label_key or "", "strength": float(strength)}
    asked |= {} if layer_added is None else {"layer_added": layer_added}
    correction = Correction._from_fit(
        fitted, source.genes, source.slot.embedding, heard, **asked, converged=states.matching.model.converged
    )
    points = embedding.points.astype(source.matrix.form.dtype, copy=False)
    deliveries = [replace(for_fitted_cells(source, output, correction), result=points)]
    if gene_output is not None:
        deliveries.append(for_fitted_cells(source, gene_output, _correct_genes(source, states, options)))
    return states, replace(states.result(source.adata, "integrate"), deliveries=deliveries)


def _compare_states(states: States, n_jobs: int | None) -> pd.DataFrame:
    """Each batch's cells in each state. Labels that several batches were given are checked against each other."""
    batches, matching, tables = states.batches, states.matching, []
    matched = members(np.where(matching.state >= 0, batches.codes, -1))
    labelled = len(np.unique(batches.codes[matching.sample[matching.cells.label >= 0]])) > 1
    for group in np.flatnonzero(np.bincount(states.groups) > 1):
        own = np.flatnonzero(states.groups == group)
        cells = np.concatenate(thin_groups([matched[one] for one in own.tolist()], _TABULATED_CELLS))
        inside = batches.among(batches.labels[one] for one in own)
        inside, points = replace(inside, codes=inside.codes[cells]), states.components.points
        confounders, width = states.column.iloc[cells].to_frame(), len(matching.metric)
        design = build_design(inside, confounders, None, inside.labels[0], _RECORDED.layout, n_features=width)
        if labelled:
            values = InMemory(points[cells, :width] @ matching.metric, n_jobs)
            check_labels(design, summarise(values, design, np.arange(width)))
        tables.append(overlap_table(design))
    empty = pd.DataFrame(columns=["batch", "level", "n_cells", "weight"])
    return pd.concat(tables, ignore_index=True) if tables else empty


def _exposure(states: States, width: int) -> str:
    """How cells could be read back from the map, if they could."""
    sizes = states.matching.cells.sizes
    if sizes.min() < FEWEST_STORED:
        return f"A batch, or its part in a condition, has fewer than {FEWEST_STORED} cells. Join it to another."
    if sizes.sum() < FEWEST_STORED * width:
        advice = f"Integrate with {option('n_comps', max(int(sizes.sum()) // FEWEST_STORED, 2))} or fewer."
        return f"Its {width} axes span most of the {sizes.sum()} that they come from. {advice}"
    return ""


def _claim(
    source: Input, key_added: str | None, layer_added: str | None, copy: bool
) -> tuple[str, Output, Output | None]:
    """The column of the states, and where the embedding and the genes go."""
    adata, slot = source.adata, EMBEDDING if key_added is None else Slot("obsm", key_added)
    check_key(slot.key)
    if slot == source.slot:
        raise ValueError(f"The result would replace {str(slot)!r}, which is read. Name it with {option('key_added')}.")
    key = f"{str(slot.key).removeprefix('X_')}_state"
    claim(adata, [slot], "integrate", named=key_added is not None, copy=copy)
    claim(adata, state_slots(key), "integrate", named=False, copy=copy)
    if layer_added is None:
        return key, name_record(adata, source.slot, slot), None
    if source.slot.embedding:
        raise ValueError(f"{option('layer_added')} corrects genes, but an embedding is being read. Leave it out.")
    check_key(layer_added, "layer_added")
    if (layer := Slot("layers", layer_added)) == source.slot or layer_added == slot.key:
        raise ValueError(f"{option('layer_added', layer_added)} is a name in use here. Choose another.")
    spare_counts(source, layer, "layer_added")
    own_columns(source)
    return key, name_record(adata, source.slot, slot), name_record(adata, source.slot, layer)


def _correct_genes(source: Input, states: States, options: Options) -> Correction:
    """All genes by the local map, for the largest group of batches that states tie together.

    With a condition it is the default map, which gives all the cells of a batch one line, so the response stays.
    """
    linked = np.array(states.batches.labels)[states.groups == np.bincount(states.groups).argmax()].tolist()
    if len(linked) < 2:
        raise ValueError(
            f"No two batches share a cell state, so genes cannot be corrected. Leave out {option('layer_added')}, or "
            f"give labels in {option('label_key')}."
        )
    # Genes that the target never measured could not be corrected, and the rare ones would come down to its zeros.
    padded = np.array(states.batches.labels)[states.parts.of(states.batches)[states.components.padding.batches]]
    linked.sort(key=lambda label: label in padded)
    free = len(linked) == len(states.groups) and not len(padded)
    moved, target = (None, None) if free else (linked[1:], linked[0])
    with reading_again():
        batches = read_batches(source.adata, states.batches.key)
    request = Request(batches, states.column.to_frame(), moved, target, genes=source.genes, stated=source.stated)
    if conditions := states.parts.conditions:
        with reading_again():
            levels = read_labels(source.adata, conditions[0].key, "confounder_keys")
        request = _keeping(request, batches.among(linked), levels)
        if request.within is not None:
            request = replace(request, say=balance(request.within, states.parts.technical))
    with noting_warnings() as heard:
        kind = "location-scale" if conditions else "local"
        fitted = estimate(source.matrix, request, replace(options, transform_type=kind))
    return Correction._from_fit(fitted, source.genes, False, heard)


def _keeping(request: Request, batches: Labels, levels: Labels) -> Request:
    """Levels that some batch holds together are a confounder. Batches are corrected within each such group of them."""
    request = replace(request, batches=batches, source=None, target=None)
    if not is_crossed(batches, levels):
        return replace(request, within=levels)
    group = np.pad(linked_groups(levels.codes, batches.codes), (0, 1), constant_values=-1)
    names = pd.Series(levels.labels).groupby(group[:-1]).agg(" and ".join)
    within = Labels(levels.key, tuple(names), group[levels.codes]) if len(names) > 1 else None
    kept = pd.Categorical.from_codes(levels.codes, pd.Index(levels.labels, dtype=object))
    return replace(request, confounders=request.confounders.assign(**{levels.key: kept}), within=within)


def _given_labels(adata: AnnData, label_key: str | None) -> Labels:
    if label_key is None:
        return Labels("", (), np.full(adata.n_obs, -1))
    labels = read_types(adata, label_key)
    if not labels.labels:
        raise ValueError(f"{option('label_key', label_key)} has no label for any cell. Leave it out, or give some.")
    if len(labels.labels) > max(adata.n_obs // 2, 2) or len(labels.labels) > MAX_LABELS:
        raise ValueError(
            f"{option('label_key', label_key)} has {len(labels.labels):,} labels for {adata.n_obs:,} cells, and "
            f"matching takes up to {MAX_LABELS:,}, of two cells or more on average. Name a column of types."
        )
    return labels


def _name_states(state: np.ndarray, labels: tuple[str, ...]) -> pd.Categorical:
    """The labels, and then the other states, numbered from the largest down."""
    sizes = np.bincount(state + 1, minlength=len(labels) + 1)[1:]
    found = len(labels) + np.argsort(-sizes[len(labels) :], kind="stable")[: np.count_nonzero(sizes[len(labels) :])]
    names = [name for i in range(len(found) + len(labels)) if (name := f"state {i + 1}") not in labels][: len(found)]
    codes = pd.Index(np.r_[np.arange(len(labels)), found]).get_indexer(pd.Index(state))
    return pd.Categorical.from_codes(codes, pd.Index([*labels, *names], dtype=object))
