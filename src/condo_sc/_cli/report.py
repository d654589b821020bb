"""``--report``."""

from collections.abc import Iterator
from contextlib import contextmanager

from anndata import AnnData
from anndata.io import read_elem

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
    for name, value in adata.uns.items():
        if name in ("condo_inferred", "condo_table") or name.endswith("_colors"):
            unread = value is None and data.root is not None
            before.uns[name] = read_elem(data.root["uns"][name]) if unread else value  # type: ignore[index]

    from .._report.report import report_delivery

    verdict = report_delivery(before, delivery, data.args.report, data.args.input.name)
    if not data.args.quiet:
        print(f"Wrote the report to {str(data.args.report)!r}. {verdict}")
