"""The page: a verdict, and the evidence for it."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._anndata.columns import check_anndata, read_batches, read_confounders
from .._anndata.slots import Slot
from .._correction.correction import Correction, read_record
from .._store.records import find_record, lone_integration
from .._utils.atomic import atomic_path
from .._utils.messages import noting_warnings, warn
from ..metrics._pair import NoBeforeError, Pair, Side, find_pair, maps_counts, require_batches
from . import sections
from .damage import damage_section
from .differential import write_test
from .evidence import Assessment, gather
from .markup import bullets, document, drawing, note, tag
from .methods import methods
from .verdict import Verdict, judge

_FOLDS, _CELLS = 3, 10_000
_UNCHECKED = "This correction could not be checked."


def report(
    adata: AnnData | pd.DataFrame,
    path: str | os.PathLike[str],
    *,
    confounder_keys: str | Sequence[str] | None = None,
    before: Any = None,
    key: str | None = None,
    title: str | None = None,
    umap: bool = False,
    cv: int | None = _FOLDS,
    max_cells: int | None = _CELLS,
    rng: int | np.random.Generator | None = 0,
) -> str:
    """Write the evidence for a correction or a test as one HTML page, which needs no other file and no network.

    The page of a correction opens with a verdict, from samples that the fit did not see and beside shuffled labels.
    Then come the design, the fit's warnings, plots before and after, the scores overall and for each level, the genes
    that moved most or whose gap grew, and a paragraph of methods.

    The page of an integration also shows what :func:`condo_sc.metrics.damage` finds in the stored embedding.
    Its `layer_added` has a page of its own, with that name as `key`.

    The page of a test has the design, the histogram of p-values, the mean against the variance, a volcano, the top
    genes, those that a group lacks, and a paragraph of methods.

    Parameters
    ----------
    adata
        Data that :func:`condo_sc.pp.correct`, :func:`~condo_sc.pp.apply` or :func:`~condo_sc.pp.integrate` wrote to.
        Or the whole result of :func:`condo_sc.tl.differential_expression`, which takes only `path` and `title`.
    path
        The page to write, ending in ``.html``. It replaces an earlier one whole, or not at all.
    confounder_keys
        The labels to score against, such as types annotated after an integration; by default those of the fit.
    before, key
        As for :func:`condo_sc.metrics.evaluate`. If the correction replaced its input and `before` is not given, the
        page has no scores and says so.
    title
        The page's heading; by default "Batch correction" or "Differential expression".
    umap
        Add a UMAP before and after, which takes longer than all the rest.
    cv
        Number of folds for the held-out scores, or None for none. Above 100,000 cells there are none, nor
        for an integration that did not see the labels.
    max_cells, rng
        The size and the seed of the sample that is scored. The seed also sets the shuffles.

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
    if Path(path).suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"The report is a web page, so {os.fspath(path)!r} must end in .html.")
    if isinstance(adata, pd.DataFrame):
        if umap or any(value is not None for value in (confounder_keys, before, key)):
            raise ValueError("confounder_keys, before, key and umap describe a correction. Leave them out for a test.")
        with atomic_path(path) as scratch:
            return write_test(scratch, "Differential expression" if title is None else str(title), adata)
    check_anndata(adata)
    key = lone_integration(adata) if key is None else key
    name, title = find_record(adata, key), "Batch correction" if title is None else title
    correction, evidence = read_record(adata, name), None
    require_batches(correction, "The report")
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


def report_delivery(
    before: AnnData, slot: Slot, embedding: Slot | None, correction: Correction, path: Path, name: str
) -> str:
    """The page of a command. A map treats each cell alone, so applying it to a sample gives the genes as written."""
    side, key = Side(before, slot, counts=maps_counts(correction)), correction.batch_key
    confounders = read_confounders(before, correction.confounder_keys, key)
    after = None if embedding is None else Side(before, embedding)
    pair = Pair(side, after, read_batches(before, key, correction._batches), confounders, correction, before)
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
        verdict = judge(evidence, correction._notes.warnings or (), noun)
    n_batches = correction.overlap["batch"].nunique()
    features = "dimensions" if correction._embedding else "genes"
    parts = [
        tag("h1", title),
        note(f"{adata.n_obs:,} {noun}, {len(correction.genes):,} {features}, {n_batches:,} batches"),
        tag("div", tag("h2", verdict.headline), bullets(verdict.reasons), kind=f"verdict {verdict.kind}"),
    ]
    with drawing():
        if evidence is not None and evidence.damage is not None:
            parts += damage_section(evidence.damage)
        parts += [*sections.design(adata, correction, noun), *sections.cautions(correction)]
        if evidence is not None:
            parts += sections.pictures(evidence, umap, noun)
            parts += [*sections.scores(evidence, noun), *sections.genes(evidence, correction, noun)]
    parts += methods(adata, correction, evidence, noun)
    path.write_text(document(title, parts), "utf-8", "replace")
    return verdict.headline
