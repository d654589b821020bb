"""The page of a test of differential expression."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import false_discovery_control

from .._utils.messages import listing
from .._utils.version import __version__
from ..pl import _diagnostics, volcano
from .markup import Html, bullets, document, drawing, figure, note, table, tag
from .methods import versions
from .p_values import shape

_FDR = 0.05
_LISTED_GENES, _LISTED_ABSENT, _LISTED_EFFECTS, _DRAWN_LEVELS = 15, 200, 6, 20
_ATTRS = {"design", "tested", "samples", "values", "by"}
_MODERATION = (
    "Smyth GK. Linear models and empirical Bayes methods for assessing differential expression in microarray "
    "experiments. Statistical Applications in Genetics and Molecular Biology, 2004."
)
_WEIGHTS = (
    "Law CW, et al. voom: precision weights unlock linear model analysis tools for RNA-seq read counts. Genome "
    "Biology, 2014."
)
_ADJUSTMENT = (
    "Benjamini Y, Hochberg Y. Controlling the false discovery rate: a practical and powerful approach to multiple "
    "testing. Journal of the Royal Statistical Society B, 1995."
)


def write_test(path: Path, title: str, result: pd.DataFrame) -> str:
    """Returns the headline."""
    _check(result)
    about, by = result.attrs, result.attrs["by"]
    tests = {None: result} if by is None else dict(list(result.groupby(by, sort=False, observed=True)))
    for own in tests.values():
        _check_whole(own)
    headline, box = _summary(tests, by)
    parts = [tag("h1", title), note(f"{_question(about)}, in the model {about['design']}"), box, *_design(about)]
    if by is not None:
        parts += _levels(tests, by)
    with drawing():
        for i, (level, own) in enumerate(tests.items()):
            parts.append(tag("h2", "The results" if by is None else f"{by}: {level}"))
            if own["p"].count():
                parts += [*_pictures(own), *_top_genes(own)] if i < _DRAWN_LEVELS else _top_genes(own)
            else:
                parts.append(tag("p", "No gene could be tested."))
            parts += _absent(own)
    path.write_text(document(title, [*parts, *_methods(result)]), "utf-8", "replace")
    return headline


def _check(result: pd.DataFrame) -> None:
    statistics = ["F"] if "F" in result else ["logfoldchange", "t"]
    if not result.attrs.keys() >= _ATTRS:
        raise TypeError(
            "The data must be an AnnData, or the table of cs.tl.differential_expression as it was returned. This table "
            "lacks the description in .attrs, which saving and merging lose. Test again, and report on that result."
        )
    needed = ["p", "fdr", "mean", "sd", *statistics, *filter(None, [result.attrs["by"]])]
    if lacking := [name for name in needed if name not in result]:
        raise ValueError(f"The report needs the columns {listing(lacking)}. Pass the whole result.")
    if not len(result):
        raise ValueError("The table has no rows. Pass the whole result.")


def _check_whole(result: pd.DataFrame) -> None:
    """The adjusted p-values depend on every gene, so they tell if some are gone."""
    tested = result[["p", "fdr"]].dropna()
    if len(tested) and not np.allclose(false_discovery_control(tested["p"]), tested["fdr"], rtol=1e-3, atol=1e-290):
        raise ValueError(
            "Genes were removed from this result, or its p or fdr was changed, so its histogram would mislead. Pass "
            "all the genes that were tested."
        )


def _question(about: dict[Any, Any]) -> str:
    if "group" in about:
        return f"{about['group']!r} against {about['reference']!r}"
    return f"{listing(about['tested'], _LISTED_EFFECTS)}{' together' * (len(about['tested']) > 1)}"


def _p_values(result: pd.DataFrame) -> np.ndarray:
    return result["p"].dropna().to_numpy()


def _lacking(result: pd.DataFrame) -> pd.DataFrame:
    return result[result["absent_from"] != ""] if "absent_from" in result else result[:0]


def _summary(tests: dict[Any, pd.DataFrame], by: str | None) -> tuple[str, Html]:
    whole = pd.concat(tests.values())
    called, n_tested, rate = whole[whole["fdr"] < _FDR], whole["p"].count(), f"at a false discovery rate of {_FDR:.0%}"
    shapes = {level: shape(_p_values(own)) for level, own in tests.items()}
    odd = [level for level, (sound, _) in shapes.items() if not sound]
    if by is None:
        verb = "differs" if len(called) == 1 else "differ"
        headline, reasons = f"Of {n_tested:,} genes tested, {len(called):,} {verb} {rate}.", [shapes[None][1]]
        if "t" in called and len(called):
            reasons.insert(0, f"Up: {(called['t'] > 0).sum():,}. Down: {(called['t'] < 0).sum():,}.")
        if n_tested < len(whole):
            reasons.append(f"Not tested, for too few reads or values: {len(whole) - n_tested:,}.")
    else:
        headline = f"Genes differ in {called[by].nunique():,} of the {len(tests):,} levels of {by!r}, {rate}."
        reasons = [f"Genes that differ in at least one level: {called.index.nunique():,}."]
        reasons += [f"The histogram of p-values is misshapen in {listing(odd, 5)}."] * bool(odd)
    if len(lacking := _lacking(whole).index.unique()):
        reasons.append(f"One group wholly lacks {listing(lacking, 5)}, which another has in most samples.")
    headline += " The p-values suggest that the model does not fit." * bool(odd)
    return headline, tag("div", tag("h2", headline), bullets(reasons), kind=f"verdict {'mixed' if odd else 'plain'}")


def _design(about: dict[Any, Any]) -> Iterator[Html]:
    yield tag("h2", "The design")
    yield tag("p", "The model is ", tag("code", about["design"]), f". The test is of {_question(about)}.")
    if pooling := _pooling(about):
        yield tag("p", pooling)
    samples = about["samples"]
    factors = list(samples[0]["levels"])
    header, rows = [*factors, "Replicates"], [(*row["levels"].values(), f"{row['n']:,}") for row in samples]
    n_labels = len(factors)
    if len(factors) > 1:  # The last factor's levels go side by side, which shows the gaps in the design.
        counts = pd.Series({tuple(row["levels"].values()): row["n"] for row in samples}).unstack(fill_value=0)
        if counts.shape[1] <= _LISTED_EFFECTS:
            header = [*factors[:-1], *(f"{factors[-1]}: {level}" for level in counts)]
            rows = [(*np.atleast_1d(levels), *(f"{n:,}" for n in row)) for levels, row in counts.iterrows()]
            n_labels -= 1
    yield table(header, rows, range(n_labels, len(header)))
    over = "" if about["by"] is None else f", over all levels of {about['by']!r}"
    yield note(f"The replicates in each part of the design{over}.")


def _levels(tests: dict[Any, pd.DataFrame], by: str) -> Iterator[Html]:
    yield tag("h2", "Each level")
    rows = [
        (level, _replicates(own), f"{own['p'].count():,}", f"{(own['fdr'] < _FDR).sum():,}")
        for level, own in tests.items()
    ]
    yield table([by, "Replicates", "Genes tested", "Differ"], rows, range(1, 4))
    if len(tests) > _DRAWN_LEVELS:
        yield note(f"The first {_DRAWN_LEVELS} levels have plots. For another's, make a report of its rows alone.")


def _replicates(result: pd.DataFrame) -> str:
    return " against ".join(f"{most:,.0f}" for most in result.filter(["n", "n_group", "n_reference"]).max())


def _pictures(result: pd.DataFrame) -> Iterator[Html]:
    p = _p_values(result)
    caption = f"{shape(p)[1]} The dashed line is what no difference at all would give."
    histogram = figure(_diagnostics.histogram(p), "Histogram of the p-values", caption)
    caption = "Each gene's noise against its mean, with the median in red."
    if result.attrs.get("weighted"):
        caption += " The noise of counts falls as the mean rises. A drop at the far left is from barely detected genes."
    yield tag("div", histogram, figure(_diagnostics.mean_variance(result), "Mean and variance", caption), kind="pair")
    if "F" not in result:
        higher = f"higher in {result.attrs['group']!r}" if "group" in result.attrs else "a positive effect"
        yield figure(volcano(result, fdr=_FDR), "Volcano plot", f"Up means {higher}.")


def _top_genes(result: pd.DataFrame) -> Iterator[Html]:
    yield tag("h3", "The smallest p-values")
    if "F" in result:
        effects = [name for name in result.attrs["tested"] if name in result]
        columns = {name: name for name in effects if len(effects) <= _LISTED_EFFECTS} | {"F": "F"}
    else:
        columns = {"logfoldchange": "log2 fold change", "t": "t"}
    columns["mean"] = "Mean"
    top = result.dropna(subset="p").sort_values("p", kind="stable").head(_LISTED_GENES)
    rows = [
        (gene, f"{row['fdr']:.2g}", f"{row['p']:.2g}", *(f"{row[name]:.2f}" for name in columns))
        for gene, row in top.iterrows()
    ]
    yield table(["Gene", "FDR", "p", *columns.values()], rows, range(1, len(columns) + 3))
    if not (top["fdr"] < _FDR).any():
        yield note(f"None of these is significant at a false discovery rate of {_FDR:.0%}.")


def _absent(result: pd.DataFrame) -> Iterator[Html]:
    if not len(lacking := _lacking(result)):
        return
    yield tag("h3", "Absent from a group")
    shown = lacking.head(_LISTED_ABSENT)
    rows = [
        (gene, groups, "not tested" if np.isnan(p) else f"{p:.2g}")
        for gene, groups, p in zip(shown.index, shown["absent_from"], shown["p"], strict=True)
    ]
    yield table(["Gene", "Absent from", "p"], rows, range(2, 3))
    cut = f" These are the first {len(shown)} of {len(lacking):,}." * (len(shown) < len(lacking))
    yield note(f"Another group has each in most samples. That may be the largest difference of all.{cut}")


def _pooling(about: dict[Any, Any]) -> str:
    if (key := about.get("sample_key")) is None:
        return ""
    return f"The cells of each {key!r} were pooled by group, and its pools were paired where most had such a partner. "


def _methods(result: pd.DataFrame) -> Iterator[Html]:
    about = result.attrs
    where = "" if about["by"] is None else f", in each level of {about['by']!r}"
    weighted = bool(about.get("weighted"))
    counts = "Counts were filtered, normalised, logged and weighted by their precision (Law et al. 2014). " * weighted
    yield tag("h2", "Methods")
    yield tag(
        "p",
        f"Differential expression was tested with condo_sc {__version__}, on values read as {about['values']}. "
        f"{_pooling(about)}{counts}The linear model {about['design']} was fitted to each gene{where}. Residual "
        f"variances were moderated across genes (Smyth 2004), for {'an F' if 'F' in result else 'a t'}-test of "
        f"{_question(about)}. P-values were adjusted by the method of Benjamini and Hochberg (1995){where}.",
    )
    yield from versions()
    yield tag("h3", "References")
    yield bullets([_ADJUSTMENT, *[_WEIGHTS] * weighted, _MODERATION])
