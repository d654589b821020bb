"""The arguments of ``correct``, ``fit`` and ``apply``."""

from argparse import ArgumentParser, BooleanOptionalAction
from dataclasses import fields
from pathlib import Path

from ..._fit.options import Options
from ..._utils.messages import flag
from .common import add_files, add_matrix, add_report
from .tables import add_tables

_KEY_ADDED = "keep what was read, and add the result under this name"


def add_correct(command: ArgumentParser) -> None:
    add_files(command, "data")
    add_report(command)
    _add_design(command)
    _add_method(command)
    add_matrix(command, _KEY_ADDED, embeddings=True)
    add_tables(command)


def add_fit(command: ArgumentParser) -> None:
    add_files(command, "correction")
    _add_design(command)
    _add_method(command)
    add_matrix(command, embeddings=True)
    add_tables(command)


def add_apply(command: ArgumentParser) -> None:
    add_files(command, "data")
    _add_saved_correction(command)
    add_matrix(command, _KEY_ADDED, embeddings=True)
    add_tables(command)


def _add_design(command: ArgumentParser) -> None:
    add = command.add_argument_group("design").add_argument
    add("--batch-key", metavar="COLUMN", help="the column of batches; without it, only --remove is taken out")
    add(
        "--confounder-keys",
        required=True,
        nargs="*",
        action="extend",
        metavar="COLUMN",
        help="the biology to keep, such as the cell type; name none for a correction that is blind to biology",
    )
    add("--source", nargs="+", action="extend", metavar="BATCH", help="batches to change (default: all but the target)")
    add(
        "--target",
        action="append",
        metavar="BATCH",
        help="the reference batch (default: the easiest to reach); with --within, one for each level",
    )
    add("--genes", nargs="+", action="extend", metavar="NAME", help="genes to correct, or one true/false column of var")
    add("--fit-on", metavar="COLUMN", help="a true/false column of the cells to learn from")
    add("--within", metavar="COLUMN", help="correct inside each level of this column, such as the condition")
    add("--remove", nargs="+", action="extend", metavar="COLUMN", help="further technical columns, such as run order")
    add(
        "--categorical",
        nargs="+",
        action="extend",
        metavar="COLUMN",
        help="columns whose numbers stand for groups",
    )


def _add_method(command: ArgumentParser) -> None:
    add = command.add_argument_group("method").add_argument
    for field in fields(Options):
        if "choices" in field.metadata:
            add(flag(field.name), default=field.default, **field.metadata)
        elif "switch" in field.metadata:
            add(flag(field.name), action=BooleanOptionalAction, default=field.default, help=field.metadata["help"])
    add("--kernel", metavar="MODULE:NAME", help="an importable kernel on the confounder values")
    add("--rng", "--seed", type=int, default=0, metavar="N", help="seed for variants that sample cells (default: 0)")


def _add_saved_correction(command: ArgumentParser) -> None:
    group = command.add_argument_group("correction")
    group.add_argument("--correction", required=True, type=Path, metavar="FILE", help="as saved by 'condo-sc fit'")
    add = group.add_mutually_exclusive_group().add_argument
    add("--batch-key", metavar="COLUMN", help="the column of batches (default: the one that the fit used)")
    add("--source", metavar="BATCH", help="the batch that all the cells are from")
