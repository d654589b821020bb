"""The arguments of ``integrate``."""

from argparse import ArgumentParser
from pathlib import Path

from .common import add_files, add_matrix, add_report


def add_integrate(command: ArgumentParser) -> None:
    add_files(command, "data")
    add_report(command)
    add = command.add_argument_group("design").add_argument
    add("--batch-key", required=True, action="append", metavar="COLUMN", help="the column of batches; repeat for more")
    add(
        "--confounder-keys",
        nargs="+",
        action="extend",
        default=[],
        metavar="COLUMN",
        help="biology to keep that is no cell type, such as the condition",
    )
    add(
        "--strength",
        type=float,
        default=1.0,
        metavar="S",
        help="how far states may move beyond their batch (default: 1)",
    )
    add("--label-key", metavar="COLUMN", help="a column with the labels of some or all cells")
    add(
        "--genes",
        nargs="+",
        action="extend",
        metavar="NAME",
        help="genes to embed, or one true/false column of var (default: highly_variable if it is there, or all)",
    )
    add("--rng", "--seed", type=int, default=0, metavar="N", help="seed for the sample of cells (default: 0)")
    add_matrix(command, "the embedding's name (default: X_condo)", embeddings=True)
    add = command.add_argument_group("results").add_argument
    add("--n-comps", type=int, default=30, metavar="N", help="number of components in obsm['X_condo'] (default: 30)")
    add("--layer-added", metavar="NAME", help="also correct the genes, and write them to this layer")
    add("--save", type=Path, metavar="FILE", help="also save the map to the embedding, for 'condo-sc apply'")
