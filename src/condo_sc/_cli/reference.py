"""``reference`` and ``map``."""

from argparse import Namespace

import pandas as pd

from .._fit.options import Options
from .._reference.mapping import plan_mapping, summary
from .._reference.reference import Reference
from .._utils.messages import listing
from ..io._write import LAYOUT_KEY, write_frame
from .data import open_data
from .paths import labels_path
from .tables import say


def run_reference(args: Namespace) -> None:
    with open_data(args, [args.label_key], args.transfer_keys) as data:
        adata, use = data.source.adata, str(data.source.slot)
        reference = Reference.from_anndata(
            adata, args.label_key, transfer_keys=args.transfer_keys, use=use, n_comps=args.n_comps, n_jobs=args.n_jobs
        )
    reference.save(args.output)
    say(
        args,
        f"Summarised {reference.n_cells.sum():,} {'samples' if args.samples else 'cells'} and "
        f"{len(reference.genes):,} genes, labelled {listing(reference.labels)}.",
        f"Saved the reference to {str(args.output)!r}.",
    )


def run_map(args: Namespace) -> None:
    options, reference = Options(n_jobs=args.n_jobs), Reference.load(args.reference)
    with open_data(args, [args.batch_key, args.label_key], learned=reference) as data:
        result = plan_mapping(
            data.source,
            reference,
            args.batch_key,
            args.label_key,
            options,
            args.key_added,
            gene_symbols=args.gene_symbols,
        )
        data.write(result)
    say(args, summary(result, "samples" if args.samples else "cells"), f"Wrote {str(args.output)!r}.")
    if path := labels_path(args):
        adata = data.source.adata
        labels = pd.DataFrame({slot.key: slot.read(adata) for slot in result.arrays if not slot.embedding})
        write_frame(labels.rename_axis("sample"), path, adata.uns.get(LAYOUT_KEY) or {})
        say(args, f"Wrote the labels to {str(path)!r}.")
