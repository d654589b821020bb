"""Matching and integrating an AnnData: the steps that the public functions and the command line share."""

from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from pandas.api.types import is_float_dtype

from .._correction.correction import Correction
from .._design.labels import Labels
from .._fit.engine import MAX_MIXED_FEATURES
from .._fit.options import Options
from .._states.checks import check_batches, check_matches, check_scale
from .._states.components import Components, find_components
from .._states.embed import AFFINE, embed, linked_groups
from .._states.match import MATCHED_COMPONENTS, Matching, match_cells
from .._utils.messages import inform, listing, noting_warnings, option, warn
from .columns import column, read_batches, select_features, warn_of_unassigned
from .slots import Slot, check_key, resolve_output
from .workflow import Delivery, Job, _storable, assign, learn

STATE_KEY = "condo_state"
EMBEDDING = Slot("obsm", "X_condo")
MAX_LABELS = 1000
_BLANKS = ("", "nan", "<na>", "none")


@dataclass(frozen=True)
class States:
    """What matching found, before anything is written."""

    batches: Labels
    """From the largest down."""
    components: Components
    matching: Matching
    groups: np.ndarray
    """(batches,) the same for those that states tie together."""
    column: pd.Series
    label_key: str | None

    def write(self, adata: AnnData) -> None:
        key, inferred = str(self.column.name), dict(adata.uns.get("condo_inferred") or {})
        given = "" if self.label_key in (None, key) else self.label_key
        # Assigning `uns` first makes a view actual.
        adata.uns = {name: value for name, value in adata.uns.items() if name != f"{key}_colors"}
        adata.uns["condo_inferred"] = inferred | {key: {"label_key": given}}
        adata.obs[key] = self.column
        adata.obs[f"{key}_confidence"] = self.matching.confidence.astype(np.float32)

    def __str__(self) -> str:
        missing = int(self.column.isna().sum())
        return (
            f"Found {len(self.column.cat.categories):,} states in {len(self.batches.labels):,} batches; "
            f"{missing:,} of {len(self.column):,} cells have no counterpart."
        )


@dataclass(frozen=True)
class _Computed(Delivery):
    """A result that the fit has already made."""

    result: np.ndarray

    def compute(self) -> np.ndarray:
        return self.result


def find_states(
    job: Job,
    batch_key: str,
    label_key: str | None,
    key: str,
    genes: Any,
    options: Options,
    n_comps: int = MATCHED_COMPONENTS,
) -> States:
    adata, n_jobs, rng = job.adata, options.n_jobs, options.rng
    check_key(key)
    if batch_key in (key, f"{key}_confidence", label_key):
        raise ValueError(f"{batch_key!r} holds the batches, and cannot hold labels or states too. Name another column.")
    batches = read_batches(adata, batch_key)
    check_batches(batches)
    labels = _read_labels(adata, label_key)
    if genes is None and not job.slot.embedding and "highly_variable" in adata.var.columns:
        genes = "highly_variable"
    columns = np.flatnonzero(select_features(adata, genes, job.slot.features(adata), job.slot.embedding))
    components = find_components(
        job.matrix, batches.codes, columns, max(n_comps, MATCHED_COMPONENTS), np.random.default_rng(rng)
    )
    if not components.points.shape[1]:
        raise ValueError(f"The cells of each batch are all alike in {str(job.slot)!r}, so there are no states to find.")
    ranked = tuple(batches.labels[one] for one in components.ranking)
    batches = Labels(batches.key, ranked, batches.positions(ranked))
    if not job.slot.embedding:
        check_scale(components.examples, batches)
    warn_of_unassigned(batches)
    matching = match_cells(components.points, components.members, labels.codes, n_jobs)
    groups = linked_groups(components.members, matching.state)
    check_matches(batches, components.members, labels.codes, matching.state, groups)
    values = pd.Series(_name_states(matching.state, labels.labels), adata.obs_names, name=key)
    states = States(batches, components, matching, groups, values, label_key)
    inform(str(states))
    return states


def plan_integration(
    adata: AnnData,
    batch_key: str,
    label_key: str | None,
    *,
    n_comps: int,
    layer_added: str | None,
    layer: str | None,
    genes: Any,
    n_jobs: int | None,
    rng: Any,
    copy: bool = False,
) -> tuple[States, list[Delivery]]:
    """The states, the embedding, and the corrected genes if they were asked for."""
    options = Options(n_jobs=n_jobs, rng=rng)
    if isinstance(n_comps, bool) or not isinstance(n_comps, Integral) or not 2 <= n_comps <= MAX_MIXED_FEATURES:
        raise ValueError(f"{option('n_comps', n_comps)} must be a whole number from 2 to {MAX_MIXED_FEATURES}.")
    slot = Slot() if layer is None else Slot("layers", layer)
    job, gene_job = Job.plan(adata, slot, EMBEDDING, n_jobs, copy), None
    if layer_added is not None:
        if layer_added in (layer, EMBEDDING.key):
            raise ValueError(f"{option('layer_added', layer_added)} is a name in use here. Choose another.")
        gene_job = Job.plan(adata, slot, resolve_output(slot, layer_added, False, copy), n_jobs, copy)
    with noting_warnings() as heard:
        states = find_states(job, batch_key, label_key, STATE_KEY, genes, options, n_comps)
        embedding = embed(states.components, states.matching, states.column, states.batches, n_comps, n_jobs)
        if (width := embedding.points.shape[1]) < n_comps:
            warn(f"The embedding has {width} components, not {n_comps}: the cells vary in no more directions.")
    notes: dict[str, Any] = {"warnings": heard}
    if "condo_normalisation" in adata.uns:
        notes["normalisation"] = {key: np.asarray(v).tolist() for key, v in adata.uns["condo_normalisation"].items()}
    asked = {"n_comps": int(n_comps), "label_key": label_key or "", "fit_on": ""}
    correction = Correction(
        batch_key=batch_key,
        confounder_keys=(STATE_KEY,),
        sources=states.batches.labels[1:],
        target=states.batches.labels[0],
        genes=slot.features(adata).copy(),
        options=_storable(replace(AFFINE, rng=rng)) | asked,
        overlap=embedding.overlap,
        _map=embedding.map,
        _embedding=False,
        _bystanders=(),
        _notes=notes,
    )
    result = embedding.points.astype(job.matrix.form.dtype, copy=False)
    deliveries: list[Delivery] = [_Computed(job, correction, assign(adata, correction), result)]
    if gene_job is not None:
        deliveries.append(_correct_genes(gene_job, states, replace(options, transform_type="local")))
    return states, deliveries


def _correct_genes(job: Job, states: States, options: Options) -> Delivery:
    """All genes by the local map, for the largest group of batches that states tie together."""
    linked = np.array(states.batches.labels)[states.groups == np.bincount(states.groups).argmax()].tolist()
    if len(linked) < 2:
        raise ValueError(
            f"No two batches share a cell state, so genes cannot be corrected. Leave out {option('layer_added')}, or "
            f"give labels in {option('label_key')}."
        )
    key, adata = states.batches.key, job.adata
    obs = pd.DataFrame({key: column(adata, "obs", key, "batch_key").array, STATE_KEY: states.column.array})
    # The states are not in `adata` yet, since nothing is written until every fit has succeeded.
    annotations = AnnData(obs=obs.set_axis(obs.index.astype(str)), var=pd.DataFrame(index=job.slot.features(adata)))
    annotations.uns = {name: adata.uns[name] for name in ["condo_normalisation"] if name in adata.uns}
    source, target = (None, None) if len(linked) == len(states.groups) else (linked[1:], linked[0])
    correction = learn(replace(job, adata=annotations), key, STATE_KEY, source, target, options)
    return Delivery(job, correction, assign(adata, correction))


def _read_labels(adata: AnnData, label_key: str | None) -> Labels:
    """The labels as text and codes, as batches are."""
    if label_key is None:
        return Labels("", (), np.full(adata.n_obs, -1))
    values = column(adata, "obs", label_key, "label_key")
    if is_float_dtype(values) and (values.dropna() % 1).any():
        raise ValueError(f"{option('label_key', label_key)} holds fractions. Name a column of labels, such as types.")
    labels = Labels.from_column(values)
    if blank := [name for name in labels.labels if name.strip().casefold() in _BLANKS]:
        warn(f"The text {listing(blank)} in {label_key!r} is taken to mean that a cell has no label.")
        kept = tuple(name for name in labels.labels if name not in blank)
        labels = Labels(labels.key, kept, labels.positions(kept))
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
