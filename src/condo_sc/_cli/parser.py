"""The command's arguments. Nothing here imports more than the standard library, so that help comes at once."""

from argparse import ArgumentParser, BooleanOptionalAction
from pathlib import Path
from typing import NoReturn

from .. import __version__

# The first choice is the default.
METHOD_CHOICES = {
    "transform_type": (("location-scale", "affine"), "treat each gene apart, or mix features as suits an embedding"),
    "divergence": (("reverse-kl", "forward-kl", "mmd"), "what is minimised between the batches"),
    "model": (("auto", "gp", "linear", "mixture", "kernel", "forest"), "how a gene depends on the confounders"),
    "prior": (("product", "source", "target", "sum"), "which confounder values weigh most"),
    "covariance": (("auto", "shrinkage", "graphical-lasso"), "how an affine map regularises covariances"),
}
TABLE_FORMAT = {
    "sep": (str, "CHAR", "separator, if not a comma, tab or semicolon"),
    "decimal": (str, "CHAR", "decimal mark, '.' or ','"),
    "skip_rows": (int, "N", "lines above the header"),
    "encoding": (str, "NAME", "text encoding, if not UTF-8"),
}
_COMMANDS = {
    "correct": "learn a correction and write the corrected data",
    "fit": "learn a correction and save it",
    "apply": "correct new cells with a saved correction",
}


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"condo-sc: error: {message}. See '{self.prog} --help'.\n")


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def build_parser() -> ArgumentParser:
    parser = _Parser(
        prog="condo-sc",
        description="Batch correction that keeps the biology in which the batches differ.",
        epilog="Example: condo-sc correct in.h5ad out.h5ad --batch-key batch --confounder-keys cell_type --target v1",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"condo-sc {__version__}")
    parser.set_defaults(traceback=False)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, purpose in _COMMANDS.items():
        command = commands.add_parser(name, help=purpose, description=f"{purpose.capitalize()}.", allow_abbrev=False)
        _add_files(command, name)
        if name == "apply":
            _add_saved_correction(command)
        else:
            _add_design(command)
            _add_method(command)
        _add_slots(command, name)
        _add_tables(command)
    commands.add_parser("demo", help="correct the bladder cancer study that ships with the package")
    return parser


def _add_files(command: ArgumentParser, name: str) -> None:
    add = command.add_argument
    add("input", type=Path, metavar="IN", help="an h5ad file, a zarr store, or an expression table with --samples")
    if name == "fit":
        add("output", type=Path, metavar="CORRECTION", help="the file to save the correction in")
    else:
        add("output", type=Path, metavar="OUT", help="a name ending in .h5ad or .zarr; for a table also .csv or .tsv")
    add("--overwrite", action="store_true", help="replace the output if it exists")
    add("--n-jobs", type=int, metavar="N", help="number of threads (default: one for each core)")
    add("--quiet", action="store_true", help="print no summary")
    add("--traceback", action="store_true", help="show where an error arose, for a bug report")


def _add_design(command: ArgumentParser) -> None:
    add = command.add_argument_group("design").add_argument
    add("--batch-key", required=True, metavar="COLUMN", help="the column of batches")
    add(
        "--confounder-keys",
        required=True,
        nargs="*",
        action="extend",
        metavar="COLUMN",
        help="the biology to keep, such as the cell type; name none for a correction that is blind to biology",
    )
    add("--source", nargs="+", action="extend", metavar="BATCH", help="batches to change (default: all but the target)")
    add("--target", metavar="BATCH", help="the reference batch (default: the one that best covers the others)")
    add("--genes", nargs="+", action="extend", metavar="NAME", help="genes to correct, or one true/false column of var")
    add("--fit-on", metavar="COLUMN", help="a true/false column of the cells to learn from")
    add(
        "--categorical",
        nargs="+",
        action="extend",
        metavar="COLUMN",
        help="confounders whose numbers stand for groups",
    )


def _add_method(command: ArgumentParser) -> None:
    add = command.add_argument_group("method").add_argument
    for name, (choices, purpose) in METHOD_CHOICES.items():
        add(flag(name), choices=choices, default=choices[0], help=f"{purpose} (default: {choices[0]})")
    add("--kernel", metavar="MODULE:NAME", help="an importable kernel on the confounder values")
    add("--shrink", action=BooleanOptionalAction, default=True, help="share strength between genes (default: yes)")
    add(
        "--keep-zeros",
        action=BooleanOptionalAction,
        help="zeros stay zero and sparse stays sparse (default: if no value is negative and most are zero)",
    )
    add("--nonnegative", action=BooleanOptionalAction, help="floor the result at 0 (default: if no value is negative)")
    add("--rng", "--seed", type=int, default=0, metavar="N", help="seed for variants that sample cells (default: 0)")


def _add_saved_correction(command: ArgumentParser) -> None:
    group = command.add_argument_group("correction")
    group.add_argument("--correction", required=True, type=Path, metavar="FILE", help="as saved by 'condo-sc fit'")
    add = group.add_mutually_exclusive_group().add_argument
    add("--batch-key", metavar="COLUMN", help="the column of batches (default: the one that the fit used)")
    add("--source", metavar="BATCH", help="the batch that all the cells are from")


def _add_slots(command: ArgumentParser, name: str) -> None:
    group = command.add_argument_group("matrix")
    add = group.add_mutually_exclusive_group().add_argument
    add("--layer", metavar="NAME", help="read this layer instead of X")
    add("--obsm", metavar="NAME", help="read this embedding instead of X")
    if name != "fit":
        group.add_argument("--key-added", metavar="NAME", help="keep what was read, and add the result under this name")


def _add_tables(command: ArgumentParser) -> None:
    add = command.add_argument_group("tables").add_argument
    add("--samples", type=Path, metavar="SHEET", help="the sample sheet, with sample names in its first column")
    for name, (kind, metavar, purpose) in TABLE_FORMAT.items():
        add(flag(name), type=kind, metavar=metavar, help=purpose)
    for name, (kind, metavar, _) in TABLE_FORMAT.items():
        add(flag(f"samples_{name}"), type=kind, metavar=metavar, help=f"{flag(name)} for the sample sheet")
