"""``--report``."""

from collections.abc import Iterator
from contextlib import contextmanager

from anndata import AnnData

from .._anndata.workflow import Delivery
from .data import Data


@contextmanager
def reporting(data: Data, delivery: Delivery) -> Iterator[None]:
    """Write the page, if one was asked for, once the block has written the data."""
    if data.args.report is None:
        yield
        return
    adata, slot = data.adata, delivery.job.slot
    # Writing may replace the values, so a second AnnData keeps hold of them.
    before = AnnData(obs=adata.obs, var=adata.var)
    slot.write(before, slot.read(adata))
    yield
    before.uns = {name: value for name, value in adata.uns.items() if value is not None}

    from .._report.report import report_delivery

    verdict = report_delivery(before, delivery, data.args.report, data.args.input.name)
    if not data.args.quiet:
        print(f"Wrote the report to {str(data.args.report)!r}. {verdict}")
