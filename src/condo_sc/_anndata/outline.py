"""An AnnData whose matrices stay in their file."""

import numpy as np
from anndata import AnnData, Raw
from anndata.io import read_elem
from scipy.sparse import csr_matrix

from .._store.elements import Element, any_format, check_known, children, is_known, is_matrix, kind, members, on_disk
from .._store.records import records, varm_keys
from .._utils.messages import listing
from .slots import Slot


@any_format()
def outline(root: Element, slot: Slot) -> AnnData:
    """The annotations and the entries of ``uns`` that this package reads in memory, and the matrices on disk.

    Other entries of ``uns`` are None, to show that their names are taken. `slot` is a matrix that must be there.
    """
    for frame in (root["obs"], root["var"]):
        for element in (frame, *children(frame).values()):
            check_known(element)
    adata = AnnData(obs=read_elem(root["obs"]), var=read_elem(root["var"]))
    read_records(root, adata)
    layers, embeddings = members(root.get("layers")), members(root.get("obsm"))
    stored = {Slot("layers", key): element for key, element in layers.items()}
    stored |= {Slot("obsm", key): element for key, element in embeddings.items()}
    if "X" in root and kind(root["X"]) != "null":
        stored[Slot()] = root["X"]
    if "X" in (raw := members(root.get("raw"))) and is_known(raw["X"]) and is_matrix(raw["X"]):
        adata._raw = Raw(adata, on_disk(raw["X"]), read_elem(raw["var"]))
    if slot not in stored and not slot.exists(adata):
        raise KeyError(
            f"The input has no {str(slot)!r}. Its layers (--layer) are {listing(sorted(layers))}, and its "
            f"embeddings (--obsm) {listing(sorted(embeddings))}." + (" --use raw reads its raw values." if raw else "")
        )
    if slot in stored:
        check_known(stored[slot])
        if not is_matrix(stored[slot]):
            slot.write(adata, read_elem(stored[slot]))
    for place, element in stored.items():
        if is_known(element) and is_matrix(element):
            place.write(adata, on_disk(element))
        elif not place.exists(adata):  # Its name is taken all the same.
            place.write(adata, np.empty((adata.n_obs, 0)) if place.embedding else csr_matrix(adata.shape))
    return adata


def read_records(root: Element, adata: AnnData) -> None:
    """Fill ``uns`` and ``varm``."""
    for name, entry in members(root.get("uns")).items():
        ours = name.startswith("condo") or (kind(entry) == "dict" and "schema_version" in members(entry))
        adata.uns[name] = read_elem(entry) if ours or name == "log1p" or name.endswith("_colors") else None
    recorded = {key for name, entry in records(adata).items() for key in varm_keys(name, entry).values()}
    adata.varm = {key: read_elem(element) for key, element in members(root.get("varm")).items() if key in recorded}
