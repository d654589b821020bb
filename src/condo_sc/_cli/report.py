"""``--report``."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager

import pandas as pd
from anndata import AnnData

from .._anndata.delivery import Delivery
from .._anndata.slots import X
from .._correction.correction import Correction
from .._utils.atomic import atomic_path
from .data import Data


@contextmanager
def reporting(data: Data, correction: Correction, embedded: Delivery | None = None) -> Iterator[None]:
    """Write the page, if one was asked for, once the block has written the data. `embedded` is an integration's."""
    if data.args.report is None:
        yield
        return
    from .._report.report import report_delivery
    from ..metrics._pair import require_batches

    require_batches(correction, "--report")
    # Writing may replace the values, so a second AnnData keeps hold of them.
    adata, slot = data.source.adata, data.source.slot
    values, place = slot.read(adata), slot if slot.embedding else X
    yield
    before = AnnData(obs=adata.obs, var=slot.owner(adata).var)
    place.write(before, values)
    before.uns = {name: value for name, value in adata.uns.items() if value is not None}
    embedding = None
    if embedded is not None and embedded.output is not None:
        (embedding := embedded.output.slot).write(before, embedded.result)
    verdict = report_delivery(before, place, embedding, correction, data.args.report, data.args.input.name)
    if not data.args.quiet:
        print(f"Wrote the report to {str(data.args.report)!r}. {verdict}")


def report_test(args: Namespace, result: pd.DataFrame) -> None:
    if args.report is None:
        return
    from .._report.differential import write_test

    with atomic_path(args.report) as scratch:
        verdict = write_test(scratch, f"Differential expression in {args.input.name}", result)
    if not args.quiet:
        print(f"Wrote the report to {str(args.report)!r}. {verdict}")
