"""The flags that describe a table and its sample sheet, and that put its values on a log scale."""

from argparse import ArgumentParser
from pathlib import Path

from ..._utils.messages import flag

TABLE_FORMAT = {
    "sep": (str, "CHAR", "separator, if not a comma, tab, semicolon or space"),
    "decimal": (str, "CHAR", "decimal mark, '.' or ','"),
    "skip_rows": (int, "N", "lines above the header"),
    "encoding": (str, "NAME", "text encoding, if not UTF-8"),
    "worksheet": (str, "NAME", "the worksheet of a workbook, if not the first"),
}
TABLE_OPTIONS = ("sample_pattern", "annotation", *TABLE_FORMAT, *(f"samples_{name}" for name in TABLE_FORMAT))


def add_tables(command: ArgumentParser) -> None:
    add = command.add_argument_group("tables").add_argument
    add("--samples", type=Path, metavar="SHEET", help="the sample sheet, with a column of the samples' names")
    add("--sample-pattern", metavar="PATTERN", help="the columns to use if each sample has several: 'LFQ intensity *'")
    add("--annotation", nargs="+", action="extend", metavar="COLUMN", help="columns of numbers that are not samples")
    for name, (kind, metavar, purpose) in TABLE_FORMAT.items():
        add(flag(name), type=kind, metavar=metavar, help=purpose)
    for name, (kind, metavar, _) in TABLE_FORMAT.items():
        add(flag(f"samples_{name}"), type=kind, metavar=metavar, help=f"{flag(name)} for the sample sheet")

    group = command.add_argument_group("bulk values that are not logged yet")
    add = group.add_mutually_exclusive_group().add_argument
    add("--log-cpm", action="store_true", help="counts: filter genes, normalise by TMM, take log2 counts per million")
    add("--log-intensities", action="store_true", help="intensities: take log2, with zeros as missing, and normalise")
    group.add_argument("--normalise", choices=("median", "quantile", "none"), help="how --log-intensities does so")
    group.add_argument("--min-count", type=float, metavar="N", help="reads that --log-cpm asks of a gene (default: 10)")
