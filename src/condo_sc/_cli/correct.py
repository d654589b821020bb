"""``correct``, ``fit`` and ``apply``."""

import pkgutil
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager

from .._anndata import workflow
from .._anndata.columns import column
from .._anndata.slots import resolve_input, resolve_output
from .._anndata.workflow import Delivery, Job
from .._correction.correction import Correction
from .._fit.options import Options, check_n_jobs
from .._utils.messages import listing
from . import tables
from .data import Data, open_data
from .report import reporting


def run_correct(args: Namespace) -> None:
    with _learned(args) as (data, job, correction):
        delivery = workflow.for_fitted_cells(job, correction)
        with reporting(data, delivery):
            data.write([delivery])
            _say(args, _fit_summary(correction), _output_summary(args, delivery))


def run_fit(args: Namespace) -> None:
    with _learned(args) as (_, _, correction):
        correction.save(args.output)
    _say(args, _fit_summary(correction), f"Saved the correction to {str(args.output)!r}.")


def run_apply(args: Namespace) -> None:
    check_n_jobs(args.n_jobs)
    correction, slot = Correction.load(args.correction), resolve_input(args.layer, args.obsm, None)
    written = resolve_output(slot, args.key_added, False, False, correction._map.EMBEDS)
    labels = [args.batch_key or correction.batch_key] if args.source is None else []
    labels += [name for name, numeric in correction._notes.get("remove", {}).items() if not numeric]
    labels += [correction.within] if correction.within and correction._notes["within"]["crossed"] else []
    with open_data(args, slot, labels, [*labels, *correction.remove], correction) as data:
        job = Job.plan(data.adata, slot, written, args.n_jobs)
        delivery = workflow.for_new_cells(job, correction, args.batch_key, args.source)
        data.write([delivery])
    _say(args, _output_summary(args, delivery))


@contextmanager
def _learned(args: Namespace) -> Iterator[tuple[Data, Job, Correction]]:
    options, slot = _options(args), resolve_input(args.layer, args.obsm, None)
    written = resolve_output(slot, args.key_added, False, False) if args.writes == "data" else None
    labels = [name for name in (args.batch_key, args.fit_on, args.within, *(args.categorical or ())) if name]
    with open_data(args, slot, labels, [*labels, *args.confounder_keys, *(args.remove or ())]) as data:
        adata = data.adata
        for name in args.categorical or ():
            adata.obs[name] = column(adata, "obs", name, "categorical").astype("category")
        genes = args.genes[0] if args.genes and len(args.genes) == 1 and args.genes[0] in adata.var else args.genes
        fit_on = tables.flags(adata, args.fit_on) if args.samples and args.fit_on else args.fit_on
        job = Job.plan(adata, slot, written, args.n_jobs)
        design = args.batch_key, args.confounder_keys, args.source, args.target
        if args.target and not args.within:
            design = *design[:3], args.target[-1]
        yield (
            data,
            job,
            workflow.learn(job, *design, options, genes=genes, fit_on=fit_on, within=args.within, remove=args.remove),
        )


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
    confounders = correction._notes.get("confounders") or listing(correction.confounder_keys)
    return f"{workflow.summary(correction)}\nConfounders: {confounders}. Options: {chosen}."


def _output_summary(args: Namespace, delivery: Delivery) -> str:
    assert delivery.job.recorder is not None
    noun, where = ("samples", "") if args.samples else ("cells", f"{delivery.job.recorder.written} of ")
    changed = delivery.changed
    return f"Corrected {changed.sum():,} of {len(changed):,} {noun}, and wrote {where}{str(args.output)!r}."


def _say(args: Namespace, *lines: str) -> None:
    if not args.quiet:
        print(*lines, sep="\n")
