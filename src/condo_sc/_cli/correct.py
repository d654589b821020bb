"""``correct``, ``fit`` and ``apply``."""

import pkgutil
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager

from .._anndata.claims import Output
from .._anndata.correcting import for_fitted_cells, for_new_cells, learn, plan_output, summary
from .._anndata.delivery import Delivery
from .._anndata.writer import Result
from .._correction.correction import Correction
from .._design.labels import JOINED
from .._fit.options import Options
from .._utils.messages import listing
from .data import Data, open_data
from .report import reporting
from .tables import say


def run_correct(args: Namespace) -> None:
    with _learned(args) as (data, output, correction):
        delivery = for_fitted_cells(data.source, output, correction)
        with reporting(data, correction):
            data.write(Result([delivery]))
            say(args, _fit_summary(correction), _output_summary(args, delivery))


def run_fit(args: Namespace) -> None:
    with _learned(args) as (_, _, correction):
        correction.save(args.output)
    say(args, _fit_summary(correction), f"Saved the correction to {str(args.output)!r}.")


def run_apply(args: Namespace) -> None:
    correction = Correction.load(args.correction)
    notes, labels = correction._notes, [args.batch_key or correction.batch_key] if args.source is None else []
    labels = [name for key in labels for name in key.split(JOINED)] if correction._map.EMBEDS else labels
    labels += [name for name, numeric in notes.remove.items() if not numeric]
    labels += [notes.within.key] if notes.within and notes.within.crossed else []
    with open_data(args, labels, correction.remove, correction) as data:
        output = plan_output(data.source, args.key_added, embeds=correction._map.EMBEDS)
        delivery = for_new_cells(data.source, output, correction, args.batch_key, args.source)
        data.write(Result([delivery]))
    say(args, _output_summary(args, delivery))


@contextmanager
def _learned(args: Namespace) -> Iterator[tuple[Data, Output | None, Correction]]:
    options, labels = _options(args), [args.batch_key, args.fit_on, args.within]
    with open_data(args, labels, [*args.confounder_keys, *(args.remove or ())]) as data:
        output = plan_output(data.source, args.key_added) if args.writes == "data" else None
        target = args.target[-1] if args.target and not args.within else args.target
        design = args.batch_key, args.confounder_keys, args.source, target
        choices = {name: getattr(args, name) for name in ("fit_on", "within", "remove")}
        yield data, output, learn(data.source, *design, options, genes=data.genes, **choices)


def _options(args: Namespace) -> Options:
    try:
        kernel = None if args.kernel is None else pkgutil.resolve_name(args.kernel)
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(
            f"--kernel {args.kernel!r} cannot be imported ({error}). Write MODULE:NAME, with the module's folder on "
            "PYTHONPATH."
        ) from error
    return Options.pick(vars(args) | {"kernel": kernel})


def _fit_summary(correction: Correction) -> str:
    chosen = ", ".join(f"{name}={correction.options[name]}" for name in ("model", "keep_zeros", "nonnegative"))
    confounders = correction._notes.confounders or listing(correction.confounder_keys)
    return f"{summary(correction)}\nConfounders: {confounders}. Options: {chosen}."


def _output_summary(args: Namespace, delivery: Delivery) -> str:
    assert delivery.output is not None
    noun, where = ("samples", "") if args.samples else ("cells", f"{delivery.output.slot} of ")
    changed = delivery.changed
    return f"Corrected {changed.sum():,} of {len(changed):,} {noun}, and wrote {where}{str(args.output)!r}."
