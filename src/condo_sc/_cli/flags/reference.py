"""The arguments of ``reference`` and ``map``."""

from argparse import ArgumentParser
from pathlib import Path

from .common import add_files, add_matrix
from .tables import add_tables


def add_reference(command: ArgumentParser) -> None:
    add_files(command, "reference")
    add = command.add_argument_group("reference").add_argument
    add("--label-key", required=True, metavar="COLUMN", help="the column of labels, such as the cell type")
    add(
        "--transfer-keys",
        nargs="+",
        action="extend",
        default=[],
        metavar="KEY",
        help="more columns or embeddings to give a query",
    )
    add("--n-comps", type=int, default=30, metavar="N", help="number of axes (default: 30)")
    add_matrix(command)
    add_tables(command)


def add_map(command: ArgumentParser) -> None:
    add_files(command, "data")
    add = command.add_argument_group("query").add_argument
    add("--reference", required=True, type=Path, metavar="FILE", help="as saved by 'condo-sc reference'")
    add("--batch-key", metavar="COLUMN", help="the column of batches (default: all cells are of one)")
    add("--label-key", metavar="COLUMN", help="the query's own labels, as for bulk samples (default: infer them)")
    add("--gene-symbols", metavar="COLUMN", help="the column of var to match genes by (default: their names)")
    add_matrix(command, "the name of the results, in place of 'condo'")
    add_tables(command)
