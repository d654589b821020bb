"""An expression table with its sample sheet, or any bulk study that is to be logged: the command holds it in memory."""

import re
import warnings
from argparse import Namespace
from pathlib import Path
from typing import Any

import anndata
import pandas as pd
from anndata import AnnData

from .._anndata.reader import Input
from .._anndata.slots import Slot, X
from .._correction.correction import Correction
from .._design.labels import as_list
from .._reference.reference import Reference
from .._utils.atomic import atomic_path
from .._utils.messages import flag, listing, warn
from .._values.values import Kind
from ..io import read_table, write_table
from ..io._write import LAYOUT_KEY
from ..pp._log_cpm import log_cpm
from ..pp._log_intensities import log_intensities
from ..pp._logs import normalisation_of
from .flags.tables import TABLE_OPTIONS
from .paths import is_table, names_zarr

Learned = Correction | Reference | None

_LOGS = ("log_cpm", "log_intensities")


def wanted(args: Namespace) -> bool:
    """Whether the input is read whole, by :func:`read`."""
    given = args.samples, _log_asked(args), getattr(args, "min_count", None), getattr(args, "normalise", None)
    return is_table(args.input) or any(value is not None for value in given)


def read(args: Namespace, slot: Slot, labels: list[str], used: list[str], learned: Learned) -> AnnData:
    """`used` are all the columns that the command needs, and `labels` those among them that hold groups."""
    if args.min_count is not None and (learned is not None or not args.log_cpm):
        raise ValueError("--min-count is for --log-cpm, and new samples get the genes of the fit. Leave it out.")
    if args.normalise is not None and (learned is not None or not args.log_intensities):
        raise ValueError("--normalise is for --log-intensities, and new samples follow the fit. Leave it out.")
    if args.samples is None and not is_table(args.input):
        adata = (anndata.read_zarr if args.input.is_dir() else anndata.read_h5ad)(args.input)
    else:
        given = {name: getattr(args, name) for name in TABLE_OPTIONS if getattr(args, name) is not None}
        genes = () if learned is None else learned.genes
        adata = read_table(args.input, args.samples, categorical=labels, used_columns=used, genes=genes, **given)
        _drop_decimal_zeros(adata, labels, args, learned)
        layout = adata.uns[LAYOUT_KEY]
        if args.samples is None:
            say(args, f"Samples: {listing(adata.obs_names)}.")
        if "annotation" in layout:
            say(args, f"Annotation: {listing(layout['annotation'])}.")
    _take_logs(adata, slot, args, learned)
    return adata


def say(args: Namespace, *lines: str) -> None:
    if not args.quiet:
        print(*lines, sep="\n")


def _drop_decimal_zeros(adata: AnnData, labels: list[str], args: Namespace, learned: Learned) -> None:
    """pandas writes batch 1 as 1.0 once a value is missing. That spelling stays only if it is the one in use."""
    named = set(learned._batches if isinstance(learned, Correction) else learned.labels if learned else ())
    for option in ("target", "source", "group", "reference"):
        named.update(as_list(getattr(args, option, None)))
    for name in labels:
        spelled = list(adata.obs[name].cat.categories)
        plain = [re.sub(r"^(-?\d+)\.0+$", r"\1", label) for label in spelled]
        if len(set(plain)) == len(plain) and not named & (set(spelled) - set(plain)):
            adata.obs[name] = adata.obs[name].cat.rename_categories(plain)


def _log_asked(args: Namespace) -> str | None:
    return next((method for method in _LOGS if getattr(args, method, False)), None)


def _take_logs(adata: AnnData, slot: Slot, args: Namespace, learned: Learned) -> None:
    method, fitted = _log_asked(args), normalisation_of(learned).get("method") if learned else None
    owner = "reference" if isinstance(learned, Reference) else "correction"
    if method is None and fitted is None:
        return
    logged = Input.read(adata, slot).probe().values.kind is Kind.LOGS
    if method is None and logged:
        asked = flag(str(fitted))
        warn(f"The values look logged, and are used as they are. The {owner} had {asked}, so raw ones are safer.")
        return
    if fitted and method not in (None, fitted):
        raise ValueError(f"The {owner} was fitted with {flag(fitted)}. Pass that, not {flag(str(method))}.")
    method = str(method or fitted)
    if (learned.options if isinstance(learned, Correction) else vars(args)).get("transform_type") == "counts":
        raise ValueError(f"--transform-type counts takes the counts as they are. Leave out {flag(method)}.")
    if slot != X:
        raise ValueError(f"{flag(method)} reads and replaces X, so it does not go with --layer, --obsm or --use.")
    if learned is not None and fitted is None:
        warn(f"The {owner} was not fitted with {flag(method)}. Check that its data were on the same scale.")
    n_genes, suffix = adata.n_vars, ", as in the fit." if fitted else "."
    if method == "log_cpm":
        given = {} if args.min_count is None else {"min_count": args.min_count}
        log_cpm(adata, like=learned if fitted else None, **given)
        say(args, f"Kept {adata.n_vars:,} of {n_genes:,} genes, and took log2 counts per million{suffix}")
        return
    how: dict[str, Any] = {"normalise": None if args.normalise == "none" else args.normalise or "median"}
    log_intensities(adata, like=learned if fitted else None, **how)
    used = normalisation_of(adata).get("normalise")
    say(args, f"Took log2, with zeros as missing values{f', and normalised by {used}' if used else ''}{suffix}")


def write(adata: AnnData, path: Path, layer: str | None) -> None:
    if is_table(path):
        write_table(adata, path, layer=layer)
        return
    _rename_unstorable(adata)
    with atomic_path(path) as scratch, warnings.catch_warnings():
        # Notices about versions of the zarr format, on which a user of the command cannot act.
        warnings.filterwarnings("ignore", "(?is).*zarr")
        (adata.write_zarr if names_zarr(path) else adata.write_h5ad)(scratch)


def _rename_unstorable(adata: AnnData) -> None:
    """Columns are stored under their names, which must therefore be fit for a path."""
    taken, renamed = [*adata.obs.columns, *adata.var.columns], dict[str, str]()
    for name in dict.fromkeys(taken):
        if "/" in name or name in ("", ".", "..", "_index"):
            stored = name.replace("/", "_") if "/" in name else f"{name}_"
            while stored in taken or stored in renamed.values():
                stored += "_"
            renamed[name] = stored
    if renamed:
        warn(f"AnnData files cannot hold the columns {listing(renamed)}, so they became {listing(renamed.values())}.")
        adata.obs, adata.var = (pd.DataFrame(table).rename(columns=renamed) for table in (adata.obs, adata.var))
        if "annotation" in (layout := adata.uns.get(LAYOUT_KEY, {})):
            layout["annotation"] = [renamed.get(name, name) for name in layout["annotation"]]
