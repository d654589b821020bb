"""``test``."""

from argparse import Namespace

import numpy as np
import pandas as pd

from ..io._write import LAYOUT_KEY, write_frame
from ..tl._differential_expression import differential_expression
from .data import open_data

_FDR = 0.05


def run_test(args: Namespace) -> None:
    with open_data(args, [args.key, args.batch_key, args.sample_key, args.by], args.covariate_keys) as data:
        adata = data.source.adata
        names = "batch_key", "sample_key", "by", "layer", "use", "covariate_keys", "log_base", "n_jobs"
        options = {name: getattr(args, name) for name in names}
        result = differential_expression(adata, args.key, args.group, args.reference, **options)
    layout = adata.uns.get(LAYOUT_KEY) or {}
    table = _annotated(result, data.source.var, list(layout.get("annotation", ())))
    write_frame(table.sort_values([args.by, "p"] if args.by else "p", kind="stable"), args.output, layout)
    if args.quiet:
        return
    print(f"Compared {args.group!r} with {args.reference!r}, on values read as {result.attrs['values']}.")
    for level, own in result.groupby(args.by) if args.by else [(None, result)]:
        called = own.loc[own["fdr"] < _FDR, "logfoldchange"]
        where = "" if level is None else f"{level}: "
        print(
            f"{where}{own['n_group'].max()} against {own['n_reference'].max()} samples. "
            f"Of {own['p'].count():,} genes tested, {(called > 0).sum():,} are up and {(called < 0).sum():,} down at "
            f"a false discovery rate of {_FDR:.0%}."
        )
    print(f"Wrote {str(args.output)!r}.")


def _annotated(result: pd.DataFrame, var: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """The result, followed by the annotation that came with the table."""
    about = var.filter(names)
    about = about.rename(columns=lambda name: f"{name} (annotation)" if name in result else name)
    return pd.concat([result, about.iloc[np.arange(len(result)) % len(var)].set_axis(result.index)], axis=1)
