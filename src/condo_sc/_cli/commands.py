"""``correct``, ``fit`` and ``apply``, on a file that is streamed or on a table."""

import pkgutil
from argparse import Namespace
from contextlib import ExitStack
from dataclasses import fields
from typing import Any

import numpy as np
from anndata import AnnData

from .. import _workflow
from .._blocks import Matrix, wrap
from .._columns import column, read_batches
from .._core.options import Options, check_n_jobs
from .._correction import Correction
from .._record import Recorder
from .._report import listing
from .._slots import Slot, resolve_input, resolve_output
from . import store, tables


def run(args: Namespace) -> None:
    check_n_jobs(args.n_jobs)
    slot = resolve_input(args.layer, args.obsm, None)
    written = resolve_output(slot, getattr(args, "key_added", None), False, False)
    plan = Correction.load(args.correction) if args.command == "apply" else _options(args)
    with ExitStack() as stack:
        if args.samples:
            adata = tables.read(args, args.batch_key or (plan.batch_key if isinstance(plan, Correction) else None))
        else:
            root = stack.enter_context(store.opened(args.input))
            adata = store.outline(root, slot)
        recorder = Recorder.plan(adata, slot, written)
        assert recorder is not None
        matrix = wrap(slot.read(adata), args.n_jobs)
        if isinstance(plan, Correction):
            sources = _workflow.assign_sources(adata, plan, args.batch_key, args.source)
            correction = plan._for_features(slot.features(adata), slot.embedding)
            _workflow.check_new_values(matrix, correction, sources)
        else:
            correction = _learn(args, adata, matrix, slot, plan)
            sources = read_batches(adata, args.batch_key).positions(correction.sources)

        if args.command == "fit":
            correction.save(args.output)
        elif args.samples:
            _workflow.deliver(adata, matrix, slot, correction, sources, recorder, copy=False)
            tables.write(adata, args.output, args.key_added)
        else:
            store.write(root, args.output, adata, matrix, correction, sources, recorder)
    if not args.quiet:
        _summarise(args, correction, sources, recorder)


def _options(args: Namespace) -> Options:
    given: dict[str, Any] = {field.name: getattr(args, field.name) for field in fields(Options)}
    if args.kernel is not None:
        try:
            given["kernel"] = pkgutil.resolve_name(args.kernel)
        except (ImportError, AttributeError, ValueError) as error:
            raise ValueError(
                f"--kernel {args.kernel!r} cannot be imported ({error}). Write MODULE:NAME, with the module's folder "
                "on PYTHONPATH."
            ) from error
    return Options(**given)


def _learn(args: Namespace, adata: AnnData, matrix: Matrix, slot: Slot, options: Options) -> Correction:
    for name in args.categorical or ():
        adata.obs[name] = column(adata, "obs", name, "--categorical").astype("category")
    genes = args.genes[0] if args.genes and len(args.genes) == 1 and args.genes[0] in adata.var else args.genes
    fit_on = tables.flags(adata, args.fit_on) if args.samples and args.fit_on else args.fit_on
    design = args.batch_key, args.confounder_keys, args.source, args.target
    return _workflow.learn(adata, matrix, slot, *design, genes, fit_on, options)


def _summarise(args: Namespace, correction: Correction, sources: np.ndarray, recorder: Recorder) -> None:
    if args.command != "apply":
        print(_workflow.summary(correction))
        chosen = ", ".join(f"{name}={correction.options[name]}" for name in ("model", "keep_zeros", "nonnegative"))
        print(f"Confounders: {listing(correction.confounder_keys)}. Options: {chosen}.")
    if args.command == "fit":
        print(f"Saved the correction to {str(args.output)!r}.")
    else:
        noun, where = ("samples", "") if args.samples else ("cells", f"{recorder.written} of ")
        print(f"Corrected {(sources >= 0).sum():,} of {len(sources):,} {noun}, and wrote {where}{str(args.output)!r}.")
