"""The one way out: all that a call writes to an AnnData, with its records, whole or not at all."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._correction.correction import Correction, read_record
from .._store.format import encode, gene_arrays
from .._store.records import INFERRED_KEY, loaded, records, storable, varm_keys
from .._utils.messages import either, inform, warn
from .claims import Output
from .delivery import Delivery, warn_of_repeat
from .provenance import make_witness, name_hashes, number_hashes, removed_from, still_holds, witness_key
from .slots import RAW, Slot, X


@dataclass(frozen=True)
class Result:
    deliveries: Sequence[Delivery] = ()
    """Corrected matrices, each of which gets a record."""
    arrays: Mapping[Slot, Any] = field(default_factory=dict)
    """Columns and matrices that are in memory already."""
    notes: Mapping[str, Any] = field(default_factory=dict)
    """Entries of ``uns``."""
    inferred: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """For each of the columns whose labels were inferred, its record."""
    outdated: Sequence[Slot] = ()
    """Earlier results that go with those that are replaced."""

    @property
    def outputs(self) -> list[Output]:
        return [delivery.output for delivery in self.deliveries if delivery.output]

    def deliver(self, adata: AnnData, copy: bool = False) -> AnnData | None:
        """Compute the matrices, and write everything to `adata` or to a copy of it."""
        matrices = [delivery.compute() for delivery in self.deliveries]
        self.warn_of_raw(adata)
        adata = adata.copy() if copy else adata
        self.write(adata, matrices)
        for slot, name in self.outputs:
            inform(f"Wrote the corrected values to {str(slot)!r}, and the record to uns[{name!r}].")
        return adata if copy else None

    def warn_of_raw(self, adata: AnnData) -> None:
        if RAW.exists(adata) and any(output.slot == X for output in self.outputs):
            warn(
                f"X is corrected, but {either('adata.raw', 'the raw matrix')} is not, and scanpy's plots and "
                "rank_genes_groups read raw by default. Pass use_raw=False to them to see the corrected values."
            )

    def write(self, adata: AnnData, matrices: Sequence[Any]) -> None:
        """`matrices` are the results of the deliveries."""
        contents = {**self.arrays, **{output.slot: one for output, one in zip(self.outputs, matrices, strict=True)}}
        contents |= dict.fromkeys(self.outdated)
        uns, varm = _without_records(adata, list(contents))
        for delivery, output, matrix in zip(self.deliveries, self.outputs, matrices, strict=True):
            entry, by_gene = _record(adata, delivery, output, matrix)
            uns[output.name], varm = storable(entry), varm | by_gene
        uns |= self.notes
        if self.inferred:
            uns[INFERRED_KEY] = storable({**uns.get(INFERRED_KEY, {}), **self.inferred})
        if adata.is_view:
            adata.uns = dict(adata.uns)  # Makes the view actual, so that its parent is not written through.
        earlier = {slot: slot.read(adata) if slot.exists(adata) else None for slot in contents}
        undone = earlier, dict(adata.uns), dict(adata.varm)
        try:
            _assign(adata, contents, uns, varm)
        except BaseException:
            _assign(adata, *undone)
            raise


def inferred_labels(adata: AnnData, call: str, given: str | None, arrays: Mapping[Slot, Any]) -> Result:
    """The first of the `arrays` is a column of inferred labels, which start from the column `given`."""
    (slot, labels), *others = arrays.items()
    entry: dict[str, Any] = {"label_key": "" if given in (None, slot.key) else given, "call": call}
    entry |= {"labels": list(labels.categories), "with": [str(other) for other, _ in others]}
    entry |= {"cells": name_hashes(adata), "codes": labels.codes.copy()}
    for position, (other, values) in enumerate(others):
        if other.embedding:
            entry[witness_key(position)] = make_witness(adata, values, np.ones(adata.n_obs, bool))
        elif position and not isinstance(values, pd.Categorical):
            entry[witness_key(position)] = {"hashes": number_hashes(adata, values)}
    return Result(arrays=arrays, inferred={str(slot.key): entry})


def _assign(adata: AnnData, contents: Mapping[Slot, Any], uns: dict[str, Any], varm: dict[str, Any]) -> None:
    for slot, values in contents.items():
        slot.write(adata, values)
    adata.varm, adata.uns = varm, uns


def _without_records(adata: AnnData, slots: list[Slot]) -> tuple[dict[str, Any], dict[str, Any]]:
    """``uns`` and ``varm`` without whatever describes the present contents of these slots."""
    uns, varm, names = dict(adata.uns), dict(adata.varm), {str(slot) for slot in slots}
    for name, entry in records(adata).items():
        if entry["output"] in names:
            del uns[name]
            varm = {key: values for key, values in varm.items() if key not in varm_keys(name, entry).values()}
    for slot in slots:
        if slot.attribute == "obs":
            uns.pop(f"{slot.key}_colors", None)
    if marked := loaded(uns.get(INFERRED_KEY)):
        kept = {key: entry for key, entry in marked.items() if f"obs.{key}" not in names}
        if len(kept) < len(marked):
            uns[INFERRED_KEY] = kept
    return uns, varm


def _record(
    adata: AnnData, delivery: Delivery, output: Output, result: Any
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The entry of ``uns``, and the arrays of ``varm``."""
    read, correction, stacked = delivery.source.slot, delivery.correction, False
    removed = [*removed_from(adata, read), *correction._notes.effects(delivery.batch_key)]
    if output.slot == read and output.name in adata.uns:
        correction, stacked = _follow(adata, output.name, correction)
    entry, arrays = encode(vars(correction))
    entry |= {"input": str(read), "output": str(output.slot), "stacked": stacked, "removed": json.dumps(removed)}
    entry["witness"] = make_witness(adata, result, delivery.changed, None if output.slot == read else read.read(adata))
    in_varm = gene_arrays(json.loads(entry["map"])["kind"]) and correction.genes.equals(X.features(adata))
    if correction._embedding or not in_varm:
        entry |= {"genes": correction.genes.tolist(), "parameters": arrays}
    return entry, {key: arrays[part].T for part, key in varm_keys(output.name, entry).items()}


def _follow(adata: AnnData, name: str, correction: Correction) -> tuple[Correction, bool]:
    """What to record when the matrix being replaced has a record, and whether that leaves a step out."""
    entry = records(adata)[name]
    if (holds := still_holds(adata, entry)) is False:
        return correction, False
    composed = _compose(read_record(adata, name), correction) if holds and not entry["stacked"] else None
    if composed is None or set(entry["sources"]) & set(correction.sources):
        described = "both steps as one map" if composed else "only this last step"
        warn_of_repeat(entry["output"], entry["sources"], f" uns[{name!r}] describes {described}.")
    return composed or correction, composed is None


def _compose(first: Correction, second: Correction) -> Correction | None:
    """One correction that does what the two do in turn, where there is one."""
    if (first.batch_key, first.target) != (second.batch_key, second.target) or not first.genes.equals(second.genes):
        return None
    sources = pd.Index(list(dict.fromkeys(first.sources + second.sources)))
    mapping = first._map.then(second._map, *(sources.get_indexer(list(one.sources)) for one in (first, second)))
    if mapping is None:
        return None
    kept = first.overlap[~first.overlap["batch"].isin(second.overlap["batch"])]
    return replace(
        second,
        sources=tuple(sources),
        overlap=pd.concat([second.overlap, kept], ignore_index=True),
        _map=mapping,
        _values=first._values,
        _bystanders=tuple(batch for batch in second._bystanders if batch not in sources),
        _notes=replace(second._notes, exposes=first._notes.exposes or second._notes.exposes),
    )
