"""``integrate``."""

from argparse import Namespace

from .._anndata.integration import plan_integration
from .._anndata.slots import resolve_input
from .data import open_data
from .report import reporting


def run_integrate(args: Namespace) -> None:
    labels = [name for name in (args.batch_key, args.label_key) if name]
    with open_data(args, resolve_input(args.layer, None, None), labels, labels) as data:
        adata = data.adata
        genes = args.genes[0] if args.genes and len(args.genes) == 1 and args.genes[0] in adata.var else args.genes
        chosen = {name: getattr(args, name) for name in ("n_comps", "layer_added", "layer", "n_jobs", "rng")}
        states, deliveries = plan_integration(adata, args.batch_key, args.label_key, genes=genes, **chosen)
        states.write(adata)
        with reporting(data, deliveries[0]):
            data.write(deliveries, also=["obs", "uns/condo_inferred"])
    if args.save is not None:
        deliveries[0].correction.save(args.save)
    if not args.quiet:
        slots = " and ".join(str(one.job.recorder.written) for one in deliveries if one.job.recorder)
        print(states, f"Wrote obs.condo_state and {slots} of {str(args.output)!r}.", sep="\n")
