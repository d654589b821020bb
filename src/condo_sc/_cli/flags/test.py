"""The arguments of ``condo-sc test``."""

from argparse import ArgumentParser
from typing import Any

from .common import add_files, add_matrix
from .tables import add_tables


def add_test(command: ArgumentParser) -> None:
    add_files(command, "table")
    add = command.add_argument_group("design").add_argument
    add("--key", required=True, metavar="COLUMN", help="the column of the groups")
    add("--group", required=True, metavar="LABEL", help="the group in which a positive fold change is higher")
    add("--reference", required=True, metavar="LABEL", help="the group to compare it with")
    add("--batch-key", metavar="COLUMN", help="the column of batches, within which the groups are compared")
    add("--sample-key", metavar="COLUMN", help="the replicates, such as donors, whose cells are pooled first")
    add("--by", metavar="COLUMN", help="repeat the test in each level of this column, such as the cell type")
    several: dict[str, Any] = {"nargs": "+", "action": "extend", "default": [], "metavar": "COLUMN"}
    add("--covariate-keys", **several, help="further columns to adjust for")
    add("--categorical", **several, help="covariates whose numbers stand for groups")
    add("--log-base", type=float, metavar="N", help="base of logged values, where they do not show it")
    add_matrix(command)
    add_tables(command)
