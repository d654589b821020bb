"""Writing a file or folder so that it appears whole or not at all."""

import os
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory

_watched: dict[Path, tuple[int, int] | None] = {}


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path of the same name, and move it to `path` if the block ends without an error."""
    path = Path(path)
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {str(path)!r}: create the folder {str(path.parent)!r} first.")
    with TemporaryDirectory(dir=path.parent, prefix=".condo-sc-", suffix=".partial") as folder:
        scratch, aside = Path(folder) / path.name, Path(folder) / ("old" if path.name != "old" else "older")
        yield scratch
        with _if_unchanged(path) if path in _watched else nullcontext():
            try:
                if scratch.is_dir() and path.is_dir():
                    path.rename(aside)  # A folder cannot be renamed over one that has contents.
                scratch.replace(path)
            finally:
                if aside.exists() and not path.exists():
                    aside.rename(path)


@contextmanager
def watching(paths: Iterable[Path]) -> Iterator[None]:
    """Have :func:`atomic_path` refuse to replace what another process puts at these paths from now on."""
    _watched.update({path: _identity(path) for path in paths})
    try:
        yield
    finally:
        _watched.clear()


def _identity(path: Path) -> tuple[int, int] | None:
    return (path.stat().st_ino, path.stat().st_mtime_ns) if path.exists() else None


@contextmanager
def _if_unchanged(path: Path) -> Iterator[None]:
    refusal = (
        f"Another process wrote {str(path)!r} while this command ran. Its result is kept, and this one is dropped. "
        "Give each command its own output."
    )
    # Making a folder is atomic on the shared file systems of clusters too, where file locks often are not.
    lock = path.with_name(f".condo-sc-{zlib.crc32(os.fsencode(path.name)):x}.lock")
    try:
        lock.mkdir()
    except FileExistsError:
        raise FileExistsError(f"{refusal} If there was no other, delete {str(lock)!r}.") from None
    try:
        if _identity(path) != _watched[path]:
            raise FileExistsError(refusal)
        yield
        _watched[path] = _identity(path)
    finally:
        lock.rmdir()
