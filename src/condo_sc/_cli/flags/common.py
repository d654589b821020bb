"""The arguments that several commands take."""

from argparse import ArgumentParser
from pathlib import Path
from typing import Literal

_OUTPUTS = {
    "data": ("OUT", "a name ending in .h5ad or .zarr; for a table also .csv or .tsv"),
    "correction": ("CORRECTION", "the file to save the correction in"),
    "reference": ("REFERENCE", "the file to save the reference in"),
    "table": ("OUT", "a name ending in .csv or .tsv"),
}


def add_files(command: ArgumentParser, writes: Literal["data", "correction", "reference", "table"]) -> None:
    add, (metavar, purpose) = command.add_argument, _OUTPUTS[writes]
    command.set_defaults(writes=writes, samples=None, report=None)
    add("input", type=Path, metavar="IN", help="an h5ad file, a zarr store, or an expression table with --samples")
    add("output", type=Path, metavar=metavar, help=purpose)
    add("--overwrite", action="store_true", help="replace the output if it exists")
    add("--n-jobs", type=int, metavar="N", help="number of threads (default: one for each core)")
    add("--quiet", action="store_true", help="print no summary")
    add("--traceback", action="store_true", help="show where an error arose, for a bug report")


def add_report(command: ArgumentParser) -> None:
    command.add_argument("--report", type=Path, metavar="FILE", help="also write the evidence as an HTML page")
