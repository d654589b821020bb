"""The ``condo-sc`` command. The scientific stack is imported only once the arguments have been read."""

import re
import signal
import sys
import warnings
from argparse import Namespace
from collections.abc import Sequence
from typing import Any

from .parser import build_parser

_OPTIONS = (
    "batch_key|confounder_keys|source|target|layer|obsm|key_added|genes|fit_on|transform_type|divergence|model|prior|"
    "covariance|shrink|keep_zeros|nonnegative|n_jobs"
)


def main(argv: Sequence[str] | None = None) -> int:
    args = build_parser().parse_args(argv)
    # Schedulers stop a job with SIGTERM, which by default would leave the temporary file behind.
    earlier = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", UserWarning)
            warnings.filterwarnings("ignore", "zarr v3 autosharding")  # anndata 0.12 says so for every array.
            warnings.showwarning = _show_warning
            _run(args)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except (ValueError, KeyError, TypeError, OSError, MemoryError) as error:
        if args.traceback:
            raise
        _tell("error", error.args[0] if isinstance(error, KeyError) and error.args else error)
        return 1
    finally:
        signal.signal(signal.SIGTERM, earlier)
    return 0


def _run(args: Namespace) -> None:
    if args.command == "demo":
        from .demo import demo

        demo()
    else:
        from .paths import check_paths

        check_paths(args)
        from .commands import run

        run(args)


def _show_warning(message: object, *_: Any, **__: Any) -> None:
    _tell("warning", message)


def _tell(kind: str, message: object) -> None:
    text = " ".join(line.strip() for line in str(message).splitlines()) or type(message).__name__
    print(f"condo-sc: {kind}: {_with_flags(text)}", file=sys.stderr)


def _with_flags(text: str) -> str:
    """Respell the Python arguments that a message names as this command's options."""

    def respell(match: re.Match[str]) -> str:
        flag, value = (match[1] or match[3]).replace("_", "-"), match[2]
        return {"=True": f"--{flag}", "=False": f"--no-{flag}", "=": f"--{flag} "}.get(value, f"--{flag}")

    text = re.sub(r" \(\w+=\S+(?: [^()]*)? in Python\)", "", text)
    bare = "|".join(name for name in _OPTIONS.split("|") if "_" in name)
    return re.sub(rf"(?<![\w'/.-])(?:({_OPTIONS})(=True|=False|=)|({bare})(?![\w'/]))", respell, text)
