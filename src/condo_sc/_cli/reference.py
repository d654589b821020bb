"""``reference`` and ``map``."""

from argparse import Namespace

from .._anndata.slots import resolve_input
from .._anndata.workflow import Job
from .._fit.options import Options
from .._reference.reference import Reference
from .._utils.messages import listing
from ..pp._map_query import EMBEDDING, LAYER, map_cells
from .data import open_data


def run_reference(args: Namespace) -> None:
    with open_data(args, resolve_input(args.layer, None, None), [args.label_key], [args.label_key]) as data:
        reference = Reference.from_anndata(
            data.adata, args.label_key, layer=args.layer, n_comps=args.n_comps, n_jobs=args.n_jobs
        )
    reference.save(args.output)
    if not args.quiet:
        print(
            f"Summarised {reference.n_cells.sum():,} {'samples' if args.samples else 'cells'} and "
            f"{len(reference.genes):,} genes, labelled {listing(reference.labels)}.\n"
            f"Saved the reference to {str(args.output)!r}."
        )


def run_map(args: Namespace) -> None:
    options, slot = Options(n_jobs=args.n_jobs), resolve_input(args.layer, None, None)
    reference, columns = Reference.load(args.reference), [key for key in (args.batch_key, args.label_key) if key]
    with open_data(args, slot, columns, columns) as data:
        job = Job.plan(data.adata, slot, LAYER, args.n_jobs)
        mapped = map_cells(job, reference, args.batch_key, args.label_key, options)
        mapped.annotate(data.adata)
        data.write([mapped.delivery], also=["obs", f"obsm/{EMBEDDING}"])
    if not args.quiet:
        print(mapped.summary("samples" if args.samples else "cells"), f"Wrote {str(args.output)!r}.", sep="\n")
