"""The page: a verdict, and the evidence for it."""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from anndata import AnnData

from .._anndata.columns import check_anndata, read_batches, read_confounders
from .._anndata.slots import Slot
from .._correction.correction import Correction, read_record
from .._store.records import find_record
from .._utils.atomic import atomic_path
from .._utils.messages import noting_warnings, warn
from ..metrics._pair import NoBeforeError, Pair, Side, find_pair, maps_counts
from ..pl._style import offscreen
from . import sections
from .evidence import Assessment, gather
from .markup import bullets, document, note, tag
from .methods import methods
from .verdict import Verdict, judge

_FOLDS, _CELLS = 3, 10_000
_UNCHECKED = "This correction could not be checked."


def report(
    adata: AnnData,
    path: str | os.PathLike[str],
    *,
    confounder_keys: str | Sequence[str] | None = None,
    before: Any = None,
    key: str | None = None,
    title: str = "Batch correction",
    umap: bool = False,
    cv: int | None = _FOLDS,
    max_cells: int | None = _CELLS,
    rng: int | np.random.Generator | None = 0,
) -> str:
    """Write the evidence for a recorded correction as one HTML page, which needs no other file and no network.

    The page opens with a verdict. Then come the design, the fit's warnings, plots before and after, the scores overall
    and for each level, the genes that moved most or whose gap grew, and a paragraph of methods.

    Parameters
    ----------
    adata
        Data that :func:`condo_sc.pp.correct`, :func:`~condo_sc.pp.apply` or :func:`~condo_sc.pp.integrate` wrote to.
    path
        The page to write, ending in ``.html``. It replaces an earlier one whole, or not at all.
    confounder_keys
        The labels to score against, such as types annotated after an integration; by default those of the fit.
    before, key
        As for :func:`condo_sc.metrics.evaluate`. If the correction replaced its input and `before` is not given, the
        page has no scores and says so.
    title
        The page's heading.
    umap
        Add a UMAP before and after, which takes longer than all the rest.
    cv
        Number of folds for the held-out scores, or None for none. Above 100,000 cells there are none.
    max_cells, rng
        The size and the seed of the sample that is scored.

    Returns
    -------
    str
        The verdict, in one or two sentences.

    Examples
    --------
    >>> import condo_sc as cs
    >>> adata = cs.datasets.simulate(600, 100)
    >>> cs.pp.correct(adata, "batch", "cell_type", target="v1", key_added="condo")
    >>> verdict = cs.report(adata, "report.html")
    """
    check_anndata(adata)
    if Path(path).suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"The report is a web page, so {os.fspath(path)!r} must end in .html.")
    name = find_record(adata, key)
    correction, evidence = read_record(adata, name), None
    with atomic_path(path) as scratch:
        try:
            with noting_warnings() as obstacles:
                pair = find_pair(adata, None, confounder_keys, before, None, name)
        except NoBeforeError as error:
            obstacles = [str(error)]
            warn(f"The report has no scores. {error}")
        else:
            stacked = adata.uns[name]["stacked"]
            evidence = gather(pair, None if stacked else cv, max_cells, rng)
            if stacked:
                evidence.caveats.append("The values were corrected more than once. This page describes the last step.")
        return _write(scratch, str(title), adata, correction, evidence, obstacles, umap)


def report_delivery(before: AnnData, slot: Slot, correction: Correction, path: Path, name: str) -> str:
    """The page of a command. A map treats each cell alone, so applying it to a sample gives what was written."""
    side, key = Side(before, slot, counts=maps_counts(correction)), correction.batch_key
    confounders = read_confounders(before, correction.confounder_keys, key)
    pair = Pair(side, None, read_batches(before, key, correction._batches), confounders, correction, before)
    with atomic_path(path) as scratch:
        evidence = gather(pair, _FOLDS, _CELLS, 0)
        return _write(scratch, f"Batch correction of {name}", before, correction, evidence, [], umap=False)


def _write(
    path: Path,
    title: str,
    adata: AnnData,
    correction: Correction,
    evidence: Assessment | None,
    obstacles: list[str],
    umap: bool,
) -> str:
    """`obstacles` say why the values on hand are not this correction's before and after."""
    noun = "cells" if correction._values.cells or correction._embedding else "samples"
    if evidence is None or obstacles:
        verdict = Verdict("unknown", _UNCHECKED, obstacles)
    else:
        verdict = judge(evidence, len(correction._notes.warnings or ()), noun)
    n_batches = correction.overlap["batch"].nunique()
    features = "dimensions" if correction._embedding else "genes"
    parts = [
        tag("h1", title),
        note(f"{adata.n_obs:,} {noun}, {len(correction.genes):,} {features}, {n_batches:,} batches"),
        tag("div", tag("h2", verdict.headline), bullets(verdict.reasons), kind=f"verdict {verdict.kind}"),
    ]
    with offscreen(), warnings.catch_warnings():
        # A plot shows a box for a character that its font lacks, and the tables have the text.
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        parts += [*sections.design(adata, correction, noun), *sections.cautions(correction)]
        if evidence is not None:
            parts += sections.pictures(evidence, umap, noun)
            parts += [*sections.scores(evidence, noun), *sections.genes(evidence, correction, noun)]
    parts += methods(adata, correction, evidence, noun)
    path.write_text(document(title, parts), "utf-8", "replace")
    return verdict.headline
