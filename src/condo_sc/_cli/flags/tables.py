"""The flags that describe a table and its sample sheet."""

from argparse import ArgumentParser
from pathlib import Path

from ..._utils.messages import flag

TABLE_FORMAT = {
    "sep": (str, "CHAR", "separator, if not a comma, tab or semicolon"),
    "decimal": (str, "CHAR", "decimal mark, '.' or ','"),
    "skip_rows": (int, "N", "lines above the header"),
    "encoding": (str, "NAME", "text encoding, if not UTF-8"),
}
TABLE_OPTIONS = (*TABLE_FORMAT, *(f"samples_{name}" for name in TABLE_FORMAT))


def add_tables(command: ArgumentParser) -> None:
    add = command.add_argument_group("tables").add_argument
    add("--samples", type=Path, metavar="SHEET", help="the sample sheet, with sample names in its first column")
    for name, (kind, metavar, purpose) in TABLE_FORMAT.items():
        add(flag(name), type=kind, metavar=metavar, help=purpose)
    for name, (kind, metavar, _) in TABLE_FORMAT.items():
        add(flag(f"samples_{name}"), type=kind, metavar=metavar, help=f"{flag(name)} for the sample sheet")
