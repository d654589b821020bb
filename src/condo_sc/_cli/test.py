"""``test``."""

from argparse import Namespace

import numpy as np
import pandas as pd

from .._utils.messages import listing
from ..io._write import LAYOUT_KEY, write_frame
from ..tl._differential_expression import ask, differential_expression
from .data import open_data
from .report import report_test

_FDR = 0.05


def run_test(args: Namespace) -> None:
    contrast = args.contrast and [dict(weights) for weights in args.contrast]
    two_groups = args.key, args.group, args.reference, args.batch_key, args.covariate_keys
    question = ask(two_groups, (args.design, args.term, contrast))
    with open_data(args, [*question.categorical, args.sample_key, args.by], list(question.variables)) as data:
        adata = data.source.adata
        names = "batch_key", "sample_key", "by", "layer", "use", "covariate_keys", "log_base", "n_jobs"
        options = {name: getattr(args, name) for name in (*names, "design", "term")}
        result = differential_expression(adata, args.key, args.group, args.reference, contrast=contrast, **options)
    layout = adata.uns.get(LAYOUT_KEY) or {}
    table = _annotated(result, data.source.var, list(layout.get("annotation", ())))
    write_frame(table.sort_values([args.by, "p"] if args.by else "p", kind="stable"), args.output, layout)
    if not args.quiet:
        _tell(args, result)
    report_test(args, result)


def _tell(args: Namespace, result: pd.DataFrame) -> None:
    what = f"Compared {args.group!r} with {args.reference!r}"
    if args.design is not None:
        what = f"Tested {listing(result.attrs['tested'])} in {args.design!r}"
    print(f"{what}, on values read as {result.attrs['values']}.")
    for level, own in result.groupby(args.by) if args.by else [(None, result)]:
        print(("" if level is None else f"{level}: ") + _summary(own))
    print(f"Wrote {str(args.output)!r}.")


def _summary(result: pd.DataFrame) -> str:
    samples = " against ".join(str(most) for most in result.filter(["n", "n_group", "n_reference"]).max().astype(int))
    called = result[result["fdr"] < _FDR]
    found = f"{len(called):,} differ"
    if "t" in result:
        found = f"{(called['t'] > 0).sum():,} are up and {(called['t'] < 0).sum():,} down"
    return (
        f"{samples} samples. Of {result['p'].count():,} genes tested, {found} at a false discovery rate of {_FDR:.0%}."
    )


def _annotated(result: pd.DataFrame, var: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """The result, followed by the annotation that came with the table."""
    about = var.filter(names)
    about = about.rename(columns=lambda name: f"{name} (annotation)" if name in result else name)
    return pd.concat([result, about.iloc[np.arange(len(result)) % len(var)].set_axis(result.index)], axis=1)
