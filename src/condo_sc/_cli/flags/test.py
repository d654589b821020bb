"""The arguments of ``condo-sc test``."""

from argparse import ArgumentParser, ArgumentTypeError
from typing import Any

from .common import add_files, add_matrix, add_report
from .tables import add_tables


def add_test(command: ArgumentParser) -> None:
    add_files(command, "table")
    add_report(command)
    add = command.add_argument_group("design").add_argument
    add("--key", metavar="COLUMN", help="the column of the groups")
    add("--group", metavar="LABEL", help="the group in which a positive fold change is higher")
    add("--reference", metavar="LABEL", help="the group to compare it with")
    add("--design", metavar="FORMULA", help="instead of those: the whole model, such as '~ batch + genotype * drug'")
    add("--term", metavar="TERM", help="the term of the design to test, such as 'genotype:drug'")
    weights: dict[str, Any] = {"nargs": "+", "action": "append", "type": _weight, "metavar": "COLUMN=WEIGHT"}
    add(
        "--contrast",
        **weights,
        help="instead of a term: 'stage[c]=1' 'stage[b]=-1'; repeat it for an F-test",
    )
    add("--batch-key", metavar="COLUMN", help="the column of batches, within which the groups are compared")
    add("--sample-key", metavar="COLUMN", help="the replicates, such as donors, whose cells are pooled first")
    add("--by", metavar="COLUMN", help="repeat the test in each level of this column, such as the cell type")
    several: dict[str, Any] = {"nargs": "+", "action": "extend", "default": [], "metavar": "COLUMN"}
    add("--covariate-keys", **several, help="further columns to adjust for")
    add("--categorical", **several, help="columns whose numbers stand for groups")
    add("--log-base", type=float, metavar="N", help="base of logged values, where they do not show it")
    add_matrix(command)
    add_tables(command)


def _weight(text: str) -> tuple[str, float]:
    name, _, weight = text.rpartition("=")
    try:
        return name.strip(), float(weight)
    except ValueError:
        raise ArgumentTypeError(f"write a column and its weight, such as 'stage[c]=1', not {text!r}") from None
