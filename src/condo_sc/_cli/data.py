"""A command's input and output: a file that is streamed, or a table that is held in memory."""

from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from .._anndata import streaming
from .._anndata.columns import column
from .._anndata.outline import outline
from .._anndata.reader import Input
from .._anndata.slots import resolve_input
from .._anndata.writer import Result
from .._store.elements import Element
from .._store.opening import opened
from . import tables
from .paths import names_zarr


@dataclass(frozen=True)
class Data:
    source: Input
    """Of a file, only the annotations and records are in memory, and the matrices stay on disk."""
    args: Namespace
    root: Element | None

    @property
    def genes(self) -> str | list[str] | None:
        """``--genes`` as Python takes it: one word may name a column."""
        genes = self.args.genes
        return genes[0] if genes and len(genes) == 1 else genes

    def write(self, result: Result) -> None:
        """Write the output, which is the input with the result in it."""
        adata, path = self.source.adata, self.args.output
        if self.root is not None:
            streaming.write(self.root, path, names_zarr(path), adata, result)
            return
        result.deliver(adata)
        tables.write(adata, path, next((slot.key for slot, _ in result.outputs if not slot.embedding), None))


@contextmanager
def open_data(
    args: Namespace, labels: Sequence[str | None], others: Sequence[str] = (), learned: tables.Learned = None
) -> Iterator[Data]:
    """`labels` are the columns of ``obs`` that hold groups, and `others` any more that the command needs."""
    slot, categorical = resolve_input(args.layer, args.obsm, args.use), args.categorical or ()
    groups = [name for name in (*labels, *categorical) if name]
    with ExitStack() as stack:
        root = None if tables.wanted(args) else stack.enter_context(opened(args.input))
        if root is not None and args.writes == "data":
            streaming.check_copyable(root, args.output, names_zarr(args.output))
        adata = tables.read(args, slot, groups, [*groups, *others], learned) if root is None else outline(root, slot)
        for name in categorical:
            adata.obs[name] = column(adata, "obs", name, "categorical").astype("category")
        needs_genes = args.command not in ("correct", "fit", "apply", "integrate")
        yield Data(Input.read(adata, slot, args.n_jobs, needs_genes=needs_genes), args, root)
