"""The ``condo-sc`` command. The scientific stack is imported only once the arguments have been read."""

import atexit
import gc
import io
import logging
import signal
import sys
import warnings
from argparse import Action, ArgumentError, ArgumentParser, Namespace
from collections.abc import Sequence
from typing import Any, NoReturn

from .._utils.lazy import load
from .._utils.messages import listing, logger, speaking_as_command
from .._utils.version import __version__
from .paths import checked_paths

COMMANDS = {
    "correct": ("correct", "learn a correction and write the corrected data"),
    "fit": ("correct", "learn a correction and save it"),
    "apply": ("correct", "correct new cells with a saved correction"),
    "integrate": ("integrate", "embed the cells of many batches together, with or without labels"),
    "reference": ("reference", "save an annotated data set as a reference"),
    "map": ("reference", "map new batches onto a saved reference"),
    "test": ("test", "test for differential expression, with the batch in the model"),
    "demo": ("demo", "correct the bladder cancer study that ships with the package"),
}
"""Each command's module and purpose. ``flags/MODULE.py`` has ``add_COMMAND``, and ``MODULE.py`` has ``run_COMMAND``."""
# Schedulers and closed terminals stop a job with these, which by default would leave the temporary file behind.
_STOPS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


class _OneValue(Action):
    """Stores a flag's value, and refuses another, which argparse would let replace the first."""

    given = False

    def __call__(self, parser: ArgumentParser, namespace: Namespace, values: Any, option_string: Any = None) -> None:
        if self.given and (first := getattr(namespace, self.dest)) != values:
            raise ArgumentError(self, f"takes one value, and was given {listing([first, values])}. Keep one of them")
        self.given = True
        setattr(namespace, self.dest, values)


class _Parser(ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self.register("action", None, _OneValue)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"condo-sc: error: {message}. See '{self.prog} --help'.\n")


def main(argv: Sequence[str] | None = None) -> int:
    if argv is None:
        # Imports make a million objects that live to the end. Searching them for garbage takes a fifth of a short run.
        gc.set_threshold(50_000)
        atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # As on stderr: a label must not fail a finished job.
    args = parse(sys.argv[1:] if argv is None else argv)
    # A signal that is ignored, as under nohup, stays ignored.
    earlier = {stop: handler for stop in _STOPS if (handler := signal.getsignal(stop)) != signal.SIG_IGN}
    for stop in earlier:
        signal.signal(stop, lambda number, _: sys.exit(128 + number))
    level = logger.level
    if getattr(args, "quiet", False):
        logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(), speaking_as_command():
            warnings.simplefilter("default", UserWarning)
            warnings.showwarning = _show_warning
            with checked_paths(args):
                load(__name__, f"{COMMANDS[args.command][0]}:run_{args.command}")(args)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except (ValueError, KeyError, TypeError, OSError, MemoryError) as error:
        if args.traceback:
            raise
        _tell("error", error.args[0] if isinstance(error, KeyError) and error.args else error)
        return 1
    finally:
        logger.setLevel(level)
        for stop, handler in earlier.items():
            signal.signal(stop, handler)
    return 0


def parse(argv: Sequence[str]) -> Namespace:
    parser = _Parser(
        prog="condo-sc",
        description="Batch correction that keeps the biology in which the batches differ.",
        epilog="Example: condo-sc correct in.h5ad out.h5ad --batch-key batch --confounder-keys cell_type --target v1",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"condo-sc {__version__}")
    parser.set_defaults(traceback=False)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (module, purpose) in COMMANDS.items():
        command = commands.add_parser(name, help=purpose, description=f"{purpose.capitalize()}.", allow_abbrev=False)
        if name in argv[:1] and name != "demo":
            load(__name__, f"flags.{module}:add_{name}")(command)
    return parser.parse_args(argv)


def _show_warning(message: object, *_: Any, **__: Any) -> None:
    _tell("warning", message)


def _tell(kind: str, message: object) -> None:
    text = " ".join(line.strip() for line in str(message).splitlines()) or type(message).__name__
    print(f"condo-sc: {kind}: {text}", file=sys.stderr)
