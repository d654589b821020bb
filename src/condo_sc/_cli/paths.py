"""What kind of file each argument names, and whether the output may be written. All is checked before any work."""

import os
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from pathlib import Path

from .._utils.atomic import watching
from .._utils.messages import flag
from .flags.tables import TABLE_OPTIONS

_OUTPUTS = ("output", "report", "save")
_WRITTEN_TABLES = (".csv", ".tsv", ".tab", ".txt", ".gct", ".xlsx")


def is_table(path: Path) -> bool:
    return path.name.lower().removesuffix(".gz").endswith((*_WRITTEN_TABLES, ".soft", ".xlsm", ".xls", ".ods"))


def _writes_table(path: Path) -> bool:
    return path.name.lower().removesuffix(".gz").endswith(_WRITTEN_TABLES)


def is_zarr_store(path: Path) -> bool:
    return (path / "zarr.json").is_file() or (path / ".zgroup").is_file()


def names_zarr(path: Path) -> bool:
    return path.suffix.lower() == ".zarr"


@contextmanager
def checked_paths(args: Namespace) -> Iterator[None]:
    """Check the paths, and within the block refuse to replace an output that another command has written since."""
    with watching(_outputs(args)):
        if hasattr(args, "input"):
            check_paths(args)
        yield


def check_paths(args: Namespace) -> None:
    taken = [path for name, path in vars(args).items() if isinstance(path, Path) and name not in _OUTPUTS]
    for path in taken:
        if not path.exists():
            raise FileNotFoundError(f"{str(path)!r} does not exist. Check the name, and the folder that you are in.")
    for path in _outputs(args):
        _check_output(path, taken, args.overwrite)
        taken.append(path)
    _check_formats(args)
    if args.samples is None and not is_table(args.input):
        _check_links(args.input, _outputs(args))


def _outputs(args: Namespace) -> list[Path]:
    return [path for path in (*(getattr(args, name, None) for name in _OUTPUTS), labels_path(args)) if path]


def labels_path(args: Namespace) -> Path | None:
    """A table of values has no place for the labels of ``map``, so they get one beside it."""
    if args.command != "map" or not is_table(args.output):
        return None
    stem = Path(args.output.name.removesuffix(".gz")).stem
    return args.output.with_name(f"{stem}-labels.csv")


def _check_output(output: Path, inputs: list[Path], overwrite: bool) -> None:
    name = repr(str(output))
    for path in inputs:
        if output.exists() and path.exists() and output.samefile(path):
            raise ValueError(f"The output {name} is the same file as the input {str(path)!r}. Give it another name.")
        if _overlap(output, path):
            raise ValueError(f"Of the output {name} and {str(path)!r}, one is or lies inside the other. Part them.")
    if not output.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {name}: create the folder {str(output.parent)!r} first.")
    if not os.access(output.parent, os.W_OK):
        raise PermissionError(f"Cannot write {name}: its folder is read-only. Choose another.")
    if output.is_dir() and not (names_zarr(output) and (is_zarr_store(output) or not any(output.iterdir()))):
        raise IsADirectoryError(f"{name} is a folder that this command will not replace. Name a file to write.")
    if output.exists() and not output.is_dir() and (names_zarr(output) or not output.is_file()):
        raise FileExistsError(f"{name} exists and is not the kind of file that would replace it. Choose another name.")
    if output.exists() and not overwrite:
        raise FileExistsError(f"{name} exists. Pass --overwrite to replace it.")


def _check_links(path: Path, outputs: list[Path]) -> None:
    """The other files that hold a part of the input must be there, and no output may replace one."""
    from .._store.opening import linked_paths, opened

    with opened(path) as root:
        parts = linked_paths(root)
    for output, part in product(outputs, parts):
        if _overlap(output, part):
            raise ValueError(f"The input keeps some of its data in {str(part)!r}. Give {str(output)!r} another name.")


def _overlap(first: Path, second: Path) -> bool:
    first, second = (Path(os.path.realpath(path)) for path in (first, second))
    return first.is_relative_to(second) or second.is_relative_to(first)


def _check_formats(args: Namespace) -> None:
    name, anndata_output = repr(str(args.output)), args.output.suffix.lower() in (".h5ad", ".zarr")
    sheetless = args.command == "apply" and args.source is not None and is_table(args.input)
    table = args.samples is not None or sheetless
    if not table:
        if is_table(args.input):
            raise ValueError(f"{str(args.input)!r} is a table, so it needs a sample sheet. Name one with --samples.")
        if given := [flag(option) for option in TABLE_OPTIONS if getattr(args, option, None) is not None]:
            raise ValueError(f"{given[0]} describes a table, and there is no --samples. Leave it out for h5ad or zarr.")
    elif args.input.is_dir() or args.input.suffix.lower() == ".h5ad":
        raise ValueError(f"--samples goes with a table, and {str(args.input)!r} has its own obs. Leave --samples out.")
    if args.writes == "table":
        if not _writes_table(args.output):
            raise ValueError(f"Cannot write a table to {name}. End the name in .csv, .tsv or .xlsx.")
    elif args.writes != "data":
        if anndata_output or is_table(args.output):
            raise ValueError(
                f"'condo-sc {args.command}' saves a {args.writes}, not data, so {name} would mislead. Use a name such "
                f"as '{args.writes}.npz'."
            )
    elif not anndata_output and not (table and _writes_table(args.output)):
        endings = ".csv, .tsv, .tab, .txt or .gct (with .gz to compress), or in .xlsx, " if table else ""
        raise ValueError(f"Cannot write this input to {name}. End the name in {endings}.h5ad or .zarr.")
