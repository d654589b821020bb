"""``integrate``."""

from argparse import Namespace

from .._anndata.integration import plan_integration
from .._fit.options import Options
from .data import open_data
from .report import reporting
from .tables import say


def run_integrate(args: Namespace) -> None:
    options = Options(n_jobs=args.n_jobs, rng=args.rng)
    with open_data(args, [*args.batch_key, args.label_key, *args.confounder_keys]) as data:
        names = "confounder_keys", "strength", "n_comps", "key_added", "layer_added"
        chosen = {name: getattr(args, name) for name in names}
        states, result = plan_integration(
            data.source, args.batch_key, args.label_key, options, genes=data.genes, **chosen
        )
        correction = result.deliveries[0].correction
        if args.save is not None:
            correction._check_shareable()
        with reporting(data, correction, result.deliveries[0]):
            data.write(result)
    if args.save is not None:
        correction.save(args.save)
    slots = " and ".join(str(output.slot) for output in result.outputs)
    say(args, str(states), f"Wrote obs.{states.column.name} and {slots} of {str(args.output)!r}.")
