"""The parts of the page that show the design and the evidence."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy.stats import norm

from .. import pl
from .._anndata.columns import batch_columns, read_batches, read_confounders
from .._correction.correction import Correction
from .._design.reading import inflation
from .._design.strata import is_continuous
from .._maps.base import STATUS_NAMES, Status
from .._stats.sample import subsample
from .._utils.messages import listing
from ..metrics._cells import inferred_columns
from ..metrics._gaps import HARM_SIZE
from ..pl import _parameters, _pca, _scatter, _umap
from .chance import N_SHUFFLES
from .evidence import Assessment
from .markup import Html, bullets, figure, note, table, tag
from .verdict import FEWEST_CELLS, grew

_DRAWN_CELLS = 4000
_DRAWN_LEVELS = 60
_LISTED_GENES = 12
_LISTED_LEVELS = 200
_GAPS = ("Gap", "Gap, held out")
_SCORES = {
    "gap": ("Gap", "Distance between batches' means within a level, in standard deviations. 0 is best."),
    "harm": ("Harm", "Genes in 1,000 whose gap clearly grew in some level. 0 is best."),
    "mixing": ("Mixing", "Neighbours from other batches within a level, over those expected. 1 is best."),
    "ilisi": ("iLISI", "Variety of batches around a cell, from 0 to 1. Unlike compositions keep it low."),
    "silhouette_batch": ("Batch silhouette", "Overlap of the batches within each level. 1 is best."),
    "purity": ("Purity", "Share of neighbours that are of the same level. It should not fall."),
    "silhouette_label": ("Label silhouette", "Separation of the levels; 0.5 is none. It should not fall."),
    "neighbors_kept": ("Neighbours kept", "Share of the neighbours within a batch that stay. High is good."),
}


def design(adata: AnnData, correction: Correction, noun: str) -> Iterator[Html]:
    yield tag("h2", "The design")
    keys, overlap = correction.confounder_keys, correction.overlap
    targets = "their mean" if correction._centred else listing(dict.fromkeys(correction._references.values()))
    targets = "their common states" if "strength" in correction.options else targets
    text = f"The batches in {correction.batch_key!r} were mapped onto {targets}"
    text += f", inside each level of {correction.within!r}. " if correction.within else ". "
    text += (
        f"Only {noun} with like {listing(keys)} were compared, so a difference in composition is not taken for a batch "
        "effect. A level is one value, or range of values, of these."
        if keys
        else "No confounder was named, so every difference between the batches was taken for a batch effect."
    )
    if inferred := inferred_columns(adata, keys):
        text += f" The states in {listing(inferred)} were inferred from the values."
    yield tag("p", text)
    if noun == "samples":
        yield from _balance(adata, correction)
    if overlap["level"].nunique() <= _DRAWN_LEVELS:
        caption = (
            f"The {noun} that the fit learned from. Darker levels weigh more in a batch's correction. Grey {noun} had "
            "nothing to be compared with, and get the correction learned from the rest of their batch."
        )
        ax = pl.overlap(correction)
        ax.set_title("")
        yield figure(ax, f"Table of {noun} by batch and level", caption)
        return
    sizes = overlap.assign(matched=overlap["n_cells"] * (overlap["weight"] > 0), levels=overlap["n_cells"] > 0)
    sizes = sizes.groupby("batch", sort=False)[["n_cells", "matched", "levels"]].sum()
    rows = [(batch, *(f"{n:,}" for n in row)) for batch, row in sizes.iterrows()]
    yield table(["Batch", noun.capitalize(), "With a counterpart", "Levels"], rows, range(1, 4))


def _balance(adata: AnnData, correction: Correction) -> Iterator[Html]:
    keys = [key for key in correction.confounder_keys if key in adata.obs.columns]
    if not keys or correction.batch_key not in adata.obs.columns:
        return
    batch = read_batches(adata, correction.batch_key, correction._batches).codes
    for key, column in read_confounders(adata, keys, correction.batch_key).items():
        known = (batch >= 0) & column.notna().to_numpy()
        factor = inflation(batch[known], column[known], is_continuous(column)) if known.any() else 1
        if 1.05 <= factor < np.inf:  # Any less would be printed as 1.0.
            yield tag(
                "p",
                f"The batches differ in {key!r}, which makes the variance of its estimated effect {factor:.1f} times "
                "that of a balanced design. A test on the corrected values does not know this: at a level of 5% it "
                f"would call about {2 * norm.sf(norm.isf(0.025) / factor**0.5):.0%} of the genes that do not differ.",
            )


def cautions(correction: Correction) -> Iterator[Html]:
    yield tag("h2", "Warnings of the fit")
    if (heard := correction._notes.warnings) is None:
        yield tag("p", "This record is from a release that did not keep its warnings. Correct again to see them.")
    else:
        yield bullets(heard) if heard else tag("p", "The fit gave none.")


def pictures(evidence: Assessment, umap: bool, noun: str) -> Iterator[Html]:
    yield tag("h2", "Before and after")
    pair, cells = evidence.pair, evidence.cells
    own = subsample(cells.batch, _DRAWN_CELLS, np.random.default_rng(0))
    index, samples = cells.index[own], [sample[own] for sample in evidence.samples]
    keys = list(dict.fromkeys([*batch_columns(pair.adata, pair.batches.key), *(cells.keys or pair.confounders)]))[:4]
    columns = _scatter.colourings(pair, keys, index)
    advice = f"{len(index):,} {noun}. The batches should blend, while the colours of the other rows stay apart."
    spaces = [_pca.find_axes(pair, sample, index) for sample in samples]
    axes = _scatter.draw(pair, _pca.views(spaces, [0, 1]), columns, None)
    yield figure(axes, "Components before and after, by batch and by level", f"{advice} Each side has its own axes.")
    if any(space.hidden for space in spaces):
        axes = _scatter.draw(pair, _pca.views(spaces, None), columns[:1], None)
        caption = "The first two axes hide a batch effect. Here each side has the axis that shows most of its own."
        yield figure(axes, "The components in which the batches differ most", caption)
    if umap:
        axes = _scatter.draw(pair, _umap.views(samples, 0), columns, None)
        yield figure(axes, "UMAP before and after, by batch and by level", f"A UMAP of the same {advice}")


def scores(evidence: Assessment, noun: str) -> Iterator[Html]:
    yield tag("h2", "Scores")
    cells, n_cells = evidence.cells, evidence.pair.adata.n_obs
    tallies = evidence.tallies
    rows = [
        (name, *(_number(value, metric) for one in tallies for value in one.overall.loc[metric]), meaning)
        for metric, (name, meaning) in _SCORES.items()
        if evidence.written.overall.loc[metric].notna().any()
        and not (metric == "neighbors_kept" and evidence.damage)  # The section on damage has it for each batch.
    ]
    header = ["Score", "Before", "After", "Held out, before", "Held out, after"][: 1 + 2 * len(tallies)]
    yield table([*header, "Meaning"], rows, range(1, len(header)))
    text = f"Scored on {f'{len(cells):,} of the' if len(cells) < n_cells else 'all'} {n_cells:,} {noun}"
    text += ", with the largest groups thinned first. " if len(cells) < cells.n_covered else ". "
    if cells.keys and cells.n_covered < n_cells:
        text += f"The scores speak for the {cells.n_covered / n_cells:.0%} whose level of {listing(cells.keys)} is "
        text += "in another batch too. "
    if evidence.held_out:
        text += f"A fit flatters the {noun} that it learned from, so the held-out scores come from fits that did not "
        text += "see them. These are scored a fold at a time: compare each after with its own before."
    else:
        text += f"The scores are not cross-validated: {evidence.why_not}."
    yield note(text)
    if evidence.separations:
        yield from _chance(evidence, noun)
    if cells.keys:
        yield from _levels(evidence, noun)
    if cells.keys is not None and len(cells.batches) > 2:
        yield from _batches(evidence, noun)


def _chance(evidence: Assessment, noun: str) -> Iterator[Html]:
    yield tag("h3", "Beside shuffled labels")
    rows = [
        (one.key, _number(one.found), _number(one.shuffled), f"too few {noun}" if one.too_few else f"{one.p:.3f}")
        for one in evidence.separations
    ]
    yield table(["Labels", "Separation", "Shuffled", "p"], rows, range(1, 4))
    where = f"{noun} that the fit did not see" if evidence.held_out else "the uncorrected values"
    yield note(
        f"Separation is how well the labels follow the leading components of the variation within batches, from 0 to "
        f"1, in {where}. The labels were shuffled {N_SHUFFLES} times within each batch. Labels that do no better than "
        "that are mixed up, or have too weak an effect to show here: either way, they cannot confirm that the biology "
        "was kept, and groups that stand apart in the plots may be the work of the fit."
    )


def _batches(evidence: Assessment, noun: str) -> Iterator[Html]:
    yield tag("h3", "Each batch")
    cells, tallies = evidence.cells, evidence.tallies
    sizes, gaps = np.bincount(cells.batch), [one.batches for one in tallies]
    rows = [
        (cells.batches[code], f"{sizes[code]:,}", *(_change(gap.loc[code], sizes[code]) for gap in gaps))
        for code in gaps[0].dropna().sort_values("after", ascending=False, kind="stable").index
    ]
    yield table(["Batch", f"{noun.capitalize()} scored", *_GAPS[: len(gaps)]], rows, range(1, 4))


def _levels(evidence: Assessment, noun: str) -> Iterator[Html]:
    yield tag("h3", f"Each level of {listing(evidence.cells.keys or ())}")
    cells, levels = evidence.cells, evidence.written.levels
    sizes, gaps = np.bincount(cells.level), [one.levels["gap"] for one in evidence.tallies]
    harms = [changes.levels for changes in evidence.written.changes]
    rows = [
        (
            cells.levels[code],
            f"{sizes[code]:,}",
            *(_change(gap.loc[code], sizes[code]) for gap in gaps),
            *(_change(levels[name].loc[code], sizes[code], rising=True) for name in ("mixing", "purity")),
            *(_number(harm.get(code, np.nan), "harm") for harm in harms),
        )
        for code in gaps[0].sort_values("after", ascending=False, kind="stable").index[:_LISTED_LEVELS]
    ]
    header = ["Level", f"{noun.capitalize()} scored", *_GAPS[: len(gaps)], "Mixing", "Purity", *["Harm"] * len(harms)]
    yield table(header, rows, range(1, 7))
    cut = f" ({_LISTED_LEVELS} of {len(gaps[0]):,} levels)" * (len(gaps[0]) > _LISTED_LEVELS)
    yield note(
        f"Before → after, with the largest gaps first{cut}. A level whose gap stays high answers the batch in its own "
        f"way, which may be biology. n/a marks a level that only one batch has, or that has too few {noun}."
    )


def statuses(correction: Correction) -> Iterator[Html]:
    if arrays := correction._map.parameters():
        counts = np.bincount(arrays["status"].ravel(), minlength=len(Status))
        parts = ", ".join(f"{n:,} {name}" for name, n in zip(STATUS_NAMES, counts, strict=True) if n)
        text = f"Genes{', summed over batches' * (len(correction.sources) > 1)}: {parts}."
        if counts[Status.SHIFT_ONLY + 1 :].any():
            text += " Those that were neither corrected nor shifted keep their values."
        if "lifted" in arrays and arrays["lifted"].any():
            text += f" In {arrays['lifted'].any(axis=0).sum():,} genes, zeros were raised in some cell state."
        yield tag("p", text)


def genes(evidence: Assessment, correction: Correction, noun: str) -> Iterator[Html]:
    if any(sample.embedding for sample in evidence.samples):
        return
    yield tag("h2", "Genes")
    yield from statuses(correction)
    pair, cells, names = evidence.pair, evidence.cells, evidence.pair.before.features
    unit = " Values are log2 counts per million." * pair.before.counts
    moves = _parameters.moves(correction, names, evidence.samples, pair.parts, cells.index)
    if len(moves):
        yield tag("h3", "Moved most")
        caption = f"A dot for each gene and batch.{unit} Marker genes at the edges hint at biology that the "
        caption += "confounders leave out."
        yield figure(_parameters.draw(pair.adata, correction, moves, 8, None), "How far each gene moved", caption)
        most = moves.iloc[np.argsort(-moves["moved"].abs().to_numpy())].drop_duplicates("gene").head(_LISTED_GENES)
        rows = [
            (row.gene, row.source, f"{row.mean:.2f}", f"{row.mean + row.moved:.2f}", f"{row.moved:+.2f}")
            for row in most.itertuples()
        ]
        yield table(["Gene", "Batch", "Mean before", "Mean after", "Change"], rows, range(2, 5))
    for changes in evidence.written.changes:
        yield tag("h3", "Gaps that grew")
        rule = f"grew by more than {HARM_SIZE} and three standard errors"
        if np.isnan(changes.harm):
            yield tag("p", f"No level has three {noun} in two batches, so single genes could not be checked.")
        elif not len(changes.worst):
            yield tag("p", f"No gene's gap {rule}, in any level.")
        else:
            lines = [
                (names[row.gene], cells.levels[row.level], cells.batches[row.batch], *_signed(row.before, row.after))
                for row in changes.worst.itertuples()
            ]
            yield table(["Gene", "Level", "Batch", "Gap before", "Gap after"], lines, range(3, 5))
            yield note(
                f"Genes whose gap {rule}, the worst first. A gap here is the batch's mean less the "
                f"target's, in one level.{unit} Check these genes in the uncorrected values before you rely on them."
            )


def _signed(*values: float) -> list[str]:
    return [f"{value:+.2f}" for value in values]


def _number(value: float, metric: str = "") -> str:
    return "n/a" if np.isnan(value) else f"{value:.1f}" if metric == "harm" else f"{value:.2f}"


def _change(sides: pd.Series, n_cells: int, rising: bool = False) -> str:
    """Marked if it clearly went the wrong way."""
    before, after = sides
    if np.isnan(after):
        return "n/a"
    text = f"{_number(before)} → {_number(after)}"
    wrong = min(before, 1) - after > 0.1 if rising else grew(before, after)
    return tag("mark", text) if wrong and n_cells >= FEWEST_CELLS else text
