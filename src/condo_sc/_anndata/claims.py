"""Whether a call may write where it means to. All of this is settled before any work."""

from collections.abc import Iterable
from typing import NamedTuple

from anndata import AnnData

from .._maps.lifting import Lifting
from .._store.records import DEFAULT_NAME, INFERRED_KEY, NORMALISATION_KEY
from .._utils.messages import either, option
from .._values.values import Kind
from .provenance import maker, record_of
from .reader import Input
from .slots import RAW, Slot, X

# Names that HDF5 or zarr would take for a path or for their own metadata.
_UNSTORABLE = ("", ".", "..", ".zarray", ".zattrs", ".zgroup", ".zmetadata", "zarr.json")
# scanpy and this package write to these entries of `uns`, and would overwrite a record that was there.
_RESERVED = (
    *("pca", "neighbors", "umap", "tsne", "leiden", "louvain", "paga", "draw_graph", "diffmap_evals", "iroot"),
    *("log1p", "hvg", "scrublet", "spatial", "rank_genes_groups", "rank_genes_groups_filtered"),
    *("pearson_residuals_normalization", "condo_table", INFERRED_KEY, NORMALISATION_KEY),
)


class Output(NamedTuple):
    """Where a corrected matrix goes."""

    slot: Slot
    name: str
    """Of its record in ``uns``."""


def claim(adata: AnnData, slots: Iterable[Slot], call: str, *, named: bool, copy: bool = False) -> None:
    """A call replaces its own earlier results, and anything else only if the user has `named` the place."""
    for slot in slots:
        if slot == RAW:
            raise ValueError(f"raw is never written to. Name a layer for the result, as in {_example()}.")
        if slot.key is not None and not (isinstance(slot.key, str) and slot.exists(adata)):
            check_key(slot.key)
        _check_backed(adata, slot, copy)
        if not named and slot.exists(adata) and (made_by := maker(adata, slot)) != call:
            whose = f"the result of {made_by}" if made_by else "yours, or you have changed it"
            raise ValueError(
                f"{str(slot)!r} is {whose}, and {call} would replace it. Give the new result another name, as in "
                f"{_example()}{either(', or delete the old one', '')}."
            )


def spare_counts(source: Input, slot: Slot, argument: str) -> None:
    """Raw counts cannot be had back from anything else, so a layer of them is replaced only if it is what is read."""
    adata = source.adata
    if slot.attribute != "layers" or slot == source.slot or not slot.exists(adata) or maker(adata, slot):
        return
    try:
        values = Input.read(adata, slot).probe().values
    except TypeError:  # It holds no numbers.
        return
    if values.kind is Kind.COUNTS:
        raise ValueError(
            f"The values in {str(slot)!r} are {values}, and the result would replace them. Give {option(argument)} "
            f"another name{either(', or delete that layer first', '')}."
        )


def _example() -> str:
    return option("key_added", "new")


def check_key(key: object, argument: str = "key_added") -> None:
    """Refuse a name under which a result could not be saved."""
    if not isinstance(key, str) or key in _UNSTORABLE or any(character in key for character in "/\\\0"):
        raise ValueError(
            f"The output cannot be named {key!r}, as it could not be saved. Give {option(argument)} a word "
            "without slashes."
        )


def _check_backed(adata: AnnData, slot: Slot, copy: bool) -> None:
    """Refuse to write what anndata would put in the user's file, or could only hold by loading X."""
    if not adata.isbacked:
        return
    if adata.is_view:
        raise ValueError(
            "A view of backed data cannot take a result. Pass the whole, or load the view with adata.to_memory()."
        )
    if copy or slot == X:
        raise ValueError(
            f"adata is backed by {str(adata.filename)!r}, so {'it cannot be copied' if copy else 'X is not replaced'}. "
            f"{'Leave out copy' if copy else f'Ask for a lazy layer with {_example()}'}, load the data with "
            "adata.to_memory(), or write a new file with the command `condo-sc`."
        )


def name_record(adata: AnnData, read: Slot, written: Slot) -> Output:
    """A record takes the place of the slot's earlier one, or else the first name that is free."""
    if (own := record_of(adata, written)) is not None:
        return Output(written, own)
    label = (written.key or "X").replace("/", "_")
    wanted = label if written != read and written.key else DEFAULT_NAME
    for name in (wanted, f"{DEFAULT_NAME}_{label}", f"{DEFAULT_NAME}_{written.attribute}_{label}"):
        if _is_free(adata, name):
            return Output(written, name)
    raise ValueError(
        f"uns[{name!r}] is taken, so the record has no place. Delete it, or choose another {option('key_added')}."
    )


def _is_free(adata: AnnData, name: str) -> bool:
    """Whether a record of this name would overwrite nothing, and be safe from what scanpy keeps for a column."""
    if name in adata.uns or name in _RESERVED or name.startswith("dendrogram_"):
        return False
    kept = {f"{column}{suffix}" for column in adata.obs.columns for suffix in ("", "_colors", "_sizes")}
    in_varm = any(f"{name}_{part}" in adata.varm for part in Lifting.GENE_ARRAYS)
    return not in_varm and (name == DEFAULT_NAME or name not in kept)
