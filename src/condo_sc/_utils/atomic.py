"""Writing a file or folder so that it appears whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path of the same name, and move it to `path` if the block ends without an error."""
    path = Path(path)
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {str(path)!r}: create the folder {str(path.parent)!r} first.")
    with TemporaryDirectory(dir=path.parent, prefix=".condo-sc-", suffix=".partial") as folder:
        scratch = Path(folder) / path.name
        yield scratch
        if scratch.is_dir() and path.is_dir():
            # A folder cannot be renamed over one that has contents.
            path.rename(Path(folder) / f"{path.name}.replaced")
        scratch.replace(path)
