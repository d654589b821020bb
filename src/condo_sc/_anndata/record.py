"""Writing a result with its record in ``uns`` and ``varm``, which always describes the matrix beside it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy.sparse import issparse

from .._correction.correction import Correction, read_record
from .._maps.scale_shift import ScaleShift
from .._matrix import wrap
from .._store.format import encode
from .._store.records import DEFAULT_NAME, cell_names, records, storable, varm_keys
from .._utils.messages import either, listing, option, warn
from .slots import Slot, check_backed

_CHECKED_CELLS = 8
# scanpy and this package write to these entries of `uns`, and would overwrite a record that was there.
_RESERVED = (
    *("pca", "neighbors", "umap", "tsne", "leiden", "louvain", "paga", "draw_graph", "diffmap_evals", "iroot"),
    *("log1p", "hvg", "scrublet", "spatial", "rank_genes_groups", "rank_genes_groups_filtered"),
    *("pearson_residuals_normalization", "condo_table", "condo_inferred", "condo_normalisation"),
)


@dataclass(frozen=True)
class Recorder:
    """Writes a result with its record. Making one checks that both can be written."""

    read: Slot
    written: Slot
    name: str

    @classmethod
    def plan(cls, adata: AnnData, read: Slot, written: Slot, copy: bool = False) -> "Recorder":
        check_backed(adata, written, copy)
        if (own := record_of(adata, written)) is not None:
            return cls(read, written, own)
        label = (written.key or "X").replace("/", "_")
        wanted = label if written != read and written.key else DEFAULT_NAME
        for name in (wanted, f"{DEFAULT_NAME}_{label}", f"{DEFAULT_NAME}_{written.attribute}_{label}"):
            if _is_free(adata, name):
                return cls(read, written, name)
        raise ValueError(
            f"uns[{name!r}] is taken, so the record has no place. Delete it, or choose another {option('key_added')}."
        )

    def warn_of_raw(self, has_raw: bool) -> None:
        if has_raw and self.written == Slot():
            warn(
                f"X is corrected, but {either('adata.raw', 'the raw matrix')} is not, and scanpy's plots and "
                "rank_genes_groups read raw by default. Pass use_raw=False to them to see the corrected values."
            )

    def write(self, adata: AnnData, result: Any, correction: Correction, changed: np.ndarray) -> None:
        """Write both, or neither if interrupted. `changed` marks the cells that were mapped."""
        stacked = False
        if self.written == self.read and self.name in adata.uns:
            correction, stacked = self._follow(adata, correction)
        entry, arrays = encode(vars(correction))
        entry |= {"input": str(self.read), "output": str(self.written), "stacked": stacked}
        cells = np.flatnonzero(changed)[:_CHECKED_CELLS]
        entry["witness"] = {"cells": cell_names(adata)[cells].tolist(), "n_features": result.shape[1]}
        entry["witness"]["digests"] = _digests(result, cells).tolist()
        if self.written != self.read:
            entry["witness"]["input_digests"] = _digests(self.read.read(adata), cells).tolist()
            entry["witness"]["n_input_features"] = len(correction.genes)
        if correction._embedding or not correction._map.GENE_ARRAYS:
            entry |= {"genes": correction.genes.tolist(), "parameters": arrays}
        by_gene = {key: arrays[part].T.copy() for part, key in varm_keys(self.name, entry).items()}
        outdated = varm_keys(self.name, adata.uns[self.name]).values() if self.name in adata.uns else ()

        if adata.is_view:
            adata.uns = dict(adata.uns)  # Makes the view actual, so that its parent is not written through.
        uns, varm = dict(adata.uns), dict(adata.varm)
        earlier = self.written.read(adata) if self.written.exists(adata) else None
        try:
            self.written.write(adata, result)
            adata.varm = {key: values for key, values in varm.items() if key not in outdated} | by_gene
            adata.uns[self.name] = storable(entry)
        except BaseException:
            self.written.write(adata, earlier)
            adata.uns, adata.varm = uns, varm
            raise

    def _follow(self, adata: AnnData, correction: Correction) -> tuple[Correction, bool]:
        """What to record when the matrix being replaced has a record, and whether that leaves a step out."""
        entry = records(adata)[self.name]
        if (holds := still_holds(adata, entry)) is False:
            return correction, False
        composed = _compose(read_record(adata, self.name), correction) if holds and not entry["stacked"] else None
        if composed is None or set(entry["sources"]) & set(correction.sources):
            described = "both steps as one map" if composed else "only this last step"
            _warn_of_repeat(entry, f" uns[{self.name!r}] describes {described}.")
        return composed or correction, composed is None


def _is_free(adata: AnnData, name: str) -> bool:
    """Whether a record of this name would overwrite nothing, and be safe from what scanpy keeps for a column."""
    if name in adata.uns or name in _RESERVED or name.startswith("dendrogram_"):
        return False
    kept = {f"{column}{suffix}" for column in adata.obs.columns for suffix in ("", "_colors", "_sizes")}
    return name == DEFAULT_NAME or not (
        name in kept or any(f"{name}_{a}" in adata.varm for a in ScaleShift.GENE_ARRAYS)
    )


def record_of(adata: AnnData, slot: Slot) -> str | None:
    """The name of the record that describes a slot."""
    return next((name for name, entry in records(adata).items() if entry["output"] == str(slot)), None)


def warn_if_corrected(adata: AnnData, slot: Slot, correction: Correction) -> None:
    """Warn if the values that are about to be mapped elsewhere have had the same batches corrected."""
    if (name := record_of(adata, slot)) is not None:
        entry = records(adata)[name]
        same = entry["batch_key"] == correction.batch_key and set(entry["sources"]) & set(correction.sources)
        if same and still_holds(adata, entry) is not False:
            _warn_of_repeat(entry)


def still_holds(adata: AnnData, entry: Mapping[str, Any], side: str = "output") -> bool | None:
    """Whether a record's ``"output"`` or ``"input"`` has the values that it had then; None if that cannot be told."""
    witness, prefix = entry["witness"], "" if side == "output" else "input_"
    values = Slot.parse(entry[side], side).read(adata)
    first = np.flatnonzero(~cell_names(adata).duplicated())
    found = cell_names(adata)[first].get_indexer(list(witness["cells"]))
    if values.shape[1] != witness.get(f"n_{prefix}features") or not (found >= 0).any():
        return None
    recorded = np.asarray(witness[f"{prefix}digests"])[found >= 0]
    gaps = _digests(values, first[found[found >= 0]]) - recorded
    return None if np.isnan(gaps).any() else bool((np.abs(gaps) <= 1e-6 * recorded).any())


def _warn_of_repeat(entry: Mapping[str, Any], note: str = "") -> None:
    warn(
        f"{entry['output']!r} was already corrected (batch {listing(entry['sources'])}), and is now corrected on top "
        f"of that.{note} To try other options, start from the uncorrected values and write with {option('key_added')}."
    )


def _digests(values: Any, cells: np.ndarray) -> np.ndarray:
    """A number for each cell that changes when its values do; NaN where reading them would start a computation."""
    if issparse(values) and values.format in ("csr", "csc"):
        values, cells = values[cells], np.arange(len(cells))
    matrix = wrap(values, 1)
    if matrix.lazy:
        return np.full(len(cells), np.nan)
    rows = matrix.rows(cells)
    return np.abs(np.where(np.isfinite(rows), rows, 0)).sum(axis=1)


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
        _bystanders=tuple(batch for batch in second._bystanders if batch not in sources),
    )
