"""A command's input and output: a file that is streamed, or a table that is held in memory."""

from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from anndata import AnnData

from .._anndata import streaming
from .._anndata.outline import outline
from .._anndata.slots import Slot
from .._anndata.workflow import Delivery
from .._correction.correction import Correction
from .._store.elements import Element
from .._store.opening import opened
from . import tables
from .paths import names_zarr


@dataclass(frozen=True)
class Data:
    adata: AnnData
    """Of a file, only the annotations and records are in memory, and the matrices stay on disk."""
    args: Namespace
    root: Element | None

    def write(self, deliveries: Sequence[Delivery], also: Sequence[str] = ()) -> None:
        """Write the output: the input, the results, and the paths in `also` (``"obs"``, ``"uns/k"``) from `adata`."""
        if self.root is not None:
            streaming.write(self.root, self.args.output, names_zarr(self.args.output), self.adata, deliveries, also)
            return
        layer = None
        for delivery in deliveries:
            delivery.deliver()
            if (recorder := delivery.job.recorder) and not recorder.written.embedding:
                layer = recorder.written.key
        tables.write(self.adata, self.args.output, layer)


@contextmanager
def open_data(
    args: Namespace, slot: Slot, labels: Sequence[str], used: Sequence[str], correction: Correction | None = None
) -> Iterator[Data]:
    """`used` are all the columns of ``obs`` that the command needs, and `labels` those that hold groups."""
    if tables.wanted(args):
        yield Data(tables.read(args, list(labels), list(used), correction), args, None)
    else:
        with opened(args.input) as root:
            if args.writes == "data":
                streaming.check_copyable(root, args.output, names_zarr(args.output))
            yield Data(outline(root, slot), args, root)
