"""One gene against a confounder, with the conditional distributions that the correction matches."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.colors import Normalize

from .._anndata.columns import read_confounders
from .._design.design import Design, build_design
from .._design.labels import as_label
from .._fit.options import Options
from .._matrix import wrap
from .._models import MODELS
from .._models.base import choose_model
from .._models.conditional import observe
from .._stats.sample import subsample
from .._summary.summary import summarise
from .._utils.messages import listing
from ..metrics._pair import Side, find_pair, require_batches
from ._style import AS_TYPED, check_levels, colors_of, dot_size, label_ticks, legend, legend_inches, panels, text_inches

_MAX_LEVELS = 200
_FEW_BATCHES = 8


def gene(
    adata: AnnData,
    gene: str | int,
    batch_key: str | None = None,
    confounder_keys: str | Sequence[str] | None = None,
    *,
    x: str | None = None,
    before: Any = None,
    after: Any = None,
    key: str | None = None,
    max_cells: int | None = 4000,
    rng: int | np.random.Generator | None = 0,
    ax: Any = None,
) -> np.ndarray:
    """Draw one gene against a confounder before and after a correction, with each batch's mean and spread.

    Bars and bands reach one standard deviation of a cell either side of the mean, and coincide where the correction
    worked. They come from all labelled cells, given `x` alone; to hold another confounder fixed, pass a subset of the
    cells. Past eight batches, levels are drawn as a table of means, and curves without their bands. Uncorrected data
    get the first panel alone.

    Parameters
    ----------
    adata, batch_key, confounder_keys, before, after, key
        As for :func:`condo_sc.metrics.evaluate`; the recorded correction supplies them all.
    gene
        A name in ``var_names``, or for an embedding the position of a dimension.
    x
        The ``obs`` column along the horizontal axis; by default the first confounder.
    max_cells, rng
        Draw a random sample of this size as dots.
    ax
        Axes to draw in, one for each panel; by default a new figure.

    Returns
    -------
    ndarray of Axes
        Before and after.
    """
    pair = find_pair(adata, batch_key, confounder_keys, before, after, key)
    if not pair.batches.key:
        require_batches(pair.correction, "This plot")
    if pair.after and pair.after.slot.embedding != pair.before.slot.embedding:
        raise ValueError(
            f"{str(pair.before.slot)!r} and {str(pair.after.slot)!r} do not both hold genes. Name corrected genes with "
            "after='layers.name'; cs.pp.integrate writes them with layer_added."
        )
    if x is None and not pair.confounders.shape[1]:
        raise ValueError("There is no confounder to draw the gene against. Name a column of adata.obs with x.")
    x = pair.confounders.columns[0] if x is None else x
    confounder = read_confounders(adata, [x], pair.batches.key)
    labelled = np.unique(pair.batches.codes[confounder[x].notna().to_numpy() & (pair.batches.codes >= 0)])
    if len(labelled) < 2:
        raise ValueError(f"Fewer than two batches have cells with a value of {x!r}, so there is nothing to compare.")
    names = [pair.batches.labels[batch] for batch in labelled]
    recorded = pair.correction.options.get("model") if pair.correction and list(pair.confounders) == [x] else None
    options = Options(model=recorded if recorded in MODELS and not MODELS[recorded].draws_cells else "auto")
    design = build_design(pair.batches, confounder, names[1:], names[0], options.layout)
    sides = {"Before": pair.before} | ({"After": pair.after} if pair.after else {})
    columns = {title: side.column(_position(side, gene)) for title, side in sides.items()}
    levels = [] if design.strata.continuous else [as_label(value) for value in design.strata.values[x]]
    check_levels(len(levels), _MAX_LEVELS)
    label = f"dimension {gene}" if pair.before.slot.embedding else str(gene)
    if levels and len(names) > _FEW_BATCHES:
        return _tables(ax, design, columns, levels, label, pair.batches.key)

    generator = np.random.default_rng(rng)
    cells = generator.permutation(
        subsample(np.where(design.cell_stratum >= 0, design.cell_batch, -1), max_cells, generator)
    )
    colors, batch = colors_of(adata, pair.batches.key, names), design.cell_batch[cells]
    width = float(np.clip(len(levels) * (0.2 + 0.07 * len(names)), 3.2, 8))
    size = (width * len(sides) + 0.5 + legend_inches(names), 3.2 + 0.7 * text_inches(levels))
    axes = panels(ax, (1, len(sides)), size, sharey=True)[0]
    offsets = (np.arange(len(names)) + 0.5) / len(names) * 0.8 - 0.4
    if levels:
        across = design.cell_stratum[cells] + offsets[batch] + generator.uniform(-0.3, 0.3, len(cells)) / len(names)
    else:
        across = confounder[x].to_numpy(float, na_value=np.nan)[cells]
    few = len(names) <= _FEW_BATCHES
    for one, (title, values) in zip(axes, columns.items(), strict=True):
        alpha = 0.35 if few else 0.15
        one.scatter(across, values[cells, 0], dot_size(len(cells)), colors[batch], alpha=alpha, lw=0, rasterized=True)
        if levels:
            for code, table in _groups(design, values).groupby("batch"):
                _bars(one, table, offsets[code], colors[code], small=len(names) * len(levels) > 10 * width)
            label_ticks(one.xaxis, levels, width)
            for place in range(1, len(levels), 2):
                one.axvspan(place - 0.5, place + 0.5, color="0.95", linewidth=0, zorder=0)
            one.set_xlim(-0.5, len(levels) - 0.5)
        else:
            model = choose_model(design, draws_cells=False) if options.model == "auto" else options.model
            for fitted, color in zip(_conditionals(design, model, values), colors, strict=True):
                _band(one, fitted.assign(x=design.strata.values[x]).sort_values("x"), color, few * 0.4 / len(names))
        one.set_xlabel(str(x), **AS_TYPED)
        one.set_title(title, fontsize=10)
    axes[0].set_ylabel(label, **AS_TYPED)
    legend(axes[-1], pair.batches.key, names, colors)
    return axes


def _groups(design: Design, values: np.ndarray) -> pd.DataFrame:
    """The values of each batch at each level, as they are: a model would lend a spread to a group of zeros."""
    table = pd.DataFrame({"batch": design.cell_batch, "level": design.cell_stratum, "value": values[:, 0]})
    groups = table[table["level"] >= 0].dropna().groupby(["batch", "level"])["value"]
    return groups.agg(["mean", "std", "min", "max"]).reset_index()


def _tables(
    ax: Any, design: Design, columns: dict[str, np.ndarray], levels: list[str], label: str, batch_key: str
) -> np.ndarray:
    """Means by batch and level, on one scale of colour."""
    names = design.batches
    width, height = float(np.clip(0.4 * len(levels), 2.2, 8)), min(0.17 * len(names), 14)
    size = (width * len(columns) + 1.6 + text_inches(names), height + 0.9 + 0.8 * text_inches(levels))
    axes = panels(ax, (1, len(columns)), size, sharey=True)[0]
    means = np.full((len(columns), len(names), len(levels)), np.nan)
    for table, values in zip(means, columns.values(), strict=True):
        groups = _groups(design, values)
        table[groups["batch"], groups["level"]] = groups["mean"]
    norm = Normalize()
    norm.autoscale_None(np.ma.masked_invalid(means))
    for one, title, table in zip(axes, columns, means, strict=True):
        image = one.imshow(table, cmap="viridis", norm=norm, aspect="auto", interpolation="none")
        label_ticks(one.xaxis, levels, width)
        one.set_xlabel(str(design.confounders.columns[0]), **AS_TYPED)
        one.set_title(title, fontsize=10)
    label_ticks(axes[0].yaxis, names, height)
    axes[0].set_ylabel(batch_key, **AS_TYPED)
    bar = axes[-1].figure.colorbar(image, ax=axes[-1], aspect=max(len(names), 15))
    bar.set_label(f"mean of {label} (white: no cells)", **AS_TYPED)
    return axes


def _position(side: Side, gene: str | int) -> int:
    features = side.features
    found = np.flatnonzero(features == str(gene))
    if not len(found):
        raise KeyError(f"gene={gene!r} is not a feature of {str(side.slot)!r}, which start {listing(features[:3])}.")
    if len(found) > 1:
        raise ValueError(f"{len(found)} genes are named {gene!r}. Call adata.var_names_make_unique() first.")
    return int(found[0])


def _conditionals(design: Design, name: str, values: np.ndarray) -> list[pd.DataFrame]:
    """For each batch, the mean and deviation at the strata that lie within the range of its own cells."""
    seen, tables = summarise(wrap(values, 1), design), []
    for batch, model in enumerate(MODELS[name].build(design)):
        fitted = model(observe(seen[batch]))
        table = pd.DataFrame({"mean": fitted.mean[:, 0], "sd": np.sqrt(fitted.variance[:, 0])}, index=model.strata)
        tables.append(table[(fitted.cells[:, 0] > 0) & (design.cover[batch, model.strata] > 0)])
    return tables


def _bars(ax: Axes, groups: pd.DataFrame, offset: float, color: np.ndarray, small: bool) -> None:
    style: dict[str, Any] = (
        {"markersize": 2.5, "elinewidth": 1} if small else {"markeredgecolor": "black", "elinewidth": 2}
    )
    # A bar stops where the group's values do, as at zero.
    room = np.array([groups["mean"] - groups["min"], groups["max"] - groups["mean"]])
    reach = np.clip(room, 0, groups["std"].fillna(0).to_numpy())
    ax.errorbar(groups["level"] + offset, groups["mean"], reach, fmt="o", color=tuple(color), **style)


def _band(ax: Axes, fitted: pd.DataFrame, color: np.ndarray, alpha: float) -> None:
    low, high = fitted["mean"] - fitted["sd"], fitted["mean"] + fitted["sd"]
    ax.fill_between(fitted["x"], low, high, color=tuple(color), alpha=alpha, linewidth=0)
    ax.plot(fitted["x"], fitted["mean"], color=tuple(color), marker="o" if len(fitted) == 1 else "")
