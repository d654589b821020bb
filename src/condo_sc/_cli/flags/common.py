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
    command.set_defaults(writes=writes, samples=None, report=None, obsm=None, categorical=None)
    add("input", type=Path, metavar="IN", help="an h5ad file, a zarr store, or an expression table with --samples")
    add("output", type=Path, metavar=metavar, help=purpose)
    add("--overwrite", action="store_true", help="replace the output if it exists")
    add("--n-jobs", type=int, metavar="N", help="number of threads (default: one for each core)")
    add("--quiet", action="store_true", help="print no summary")
    add("--traceback", action="store_true", help="show where an error arose, for a bug report")


def add_matrix(command: ArgumentParser, key_added: str = "", embeddings: bool = False) -> None:
    """`key_added` is the help of that flag, if the command has it."""
    group = command.add_argument_group("matrix")
    add = group.add_mutually_exclusive_group().add_argument
    add("--layer", metavar="NAME", help="read this layer instead of X")
    if embeddings:
        add("--obsm", metavar="NAME", help="read this embedding instead of X")
    add("--use", metavar="SLOT", help="read 'raw', or any slot as Python spells it, such as 'layers.NAME'")
    if key_added:
        group.add_argument("--key-added", metavar="NAME", help=key_added)


def add_report(command: ArgumentParser) -> None:
    command.add_argument("--report", type=Path, metavar="FILE", help="also write the evidence as an HTML page")
