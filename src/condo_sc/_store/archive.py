"""The files that users keep: a NumPy archive with a JSON header, which holds no pickle."""

import json
import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from .._utils.atomic import atomic_path
from .._utils.version import __version__

_DAMAGE = (ValueError, LookupError, TypeError, AttributeError, EOFError, OSError, RuntimeError)


class NewerFormatError(ValueError):
    """What a later release wrote, and this one cannot read."""

    def __init__(self, origin: str, what: str) -> None:
        super().__init__(f"{origin} has {what}, which is newer than condo_sc {__version__} reads. Upgrade condo_sc.")


def write_archive(path: str | os.PathLike[str], header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
    contents: dict[str, Any] = {"header": np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays}
    with atomic_path(path) as scratch, scratch.open("wb") as file:
        np.savez_compressed(file, **contents)
        file.flush()
        os.fsync(file.fileno())


@contextmanager
def read_archive(
    path: str | os.PathLike[str], kind: str, noun: str, advice: str
) -> Iterator[tuple[dict[str, Any], Mapping[str, np.ndarray]]]:
    """The header and arrays of a file whose format is `kind`. An error while they are used counts as damage."""
    with open(path, "rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                header = json.loads(archive["header"].tobytes())
                if header["format"] != kind:
                    raise ValueError(f"its format is {header['format']!r}")
                yield header, archive
        except NewerFormatError:
            raise
        except (*_DAMAGE, zipfile.BadZipFile, zlib.error) as error:
            raise ValueError(
                f"{os.fspath(path)!r} is not a saved condo_sc {noun}, or it is truncated or damaged ({error}). {advice}"
            ) from error
