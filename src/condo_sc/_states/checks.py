"""Whether the batches can be matched, and whether they were."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from .._design.labels import Labels
from .._stats.sample import members
from .._utils.messages import listing, option, warn
from .conditions import condition_design
from .padding import Padding

MAX_BATCHES = 2000
_FEW_CELLS = 10
_THIN_SHARE = 0.2


def check_batches(batches: Labels) -> None:
    n_batches, n_cells = len(batches.labels), int((batches.codes >= 0).sum())
    if n_batches < 2:
        raise ValueError(f"Matching needs two batches or more, but {batches.key!r} has {listing(batches.labels)}.")
    if n_batches > min(MAX_BATCHES, n_cells / 3):
        raise ValueError(
            f"{batches.key!r} has {n_batches:,} batches for {n_cells:,} cells. Matching takes up to {MAX_BATCHES:,} "
            f"batches, of three cells or more on average. Check {option('batch_key')}, or group the batches."
        )


def check_conditions(batches: Labels, part: np.ndarray, keys: Sequence[str], design: Callable[[], np.ndarray]) -> None:
    """`part` is each cell's combination of batch and conditions, and `design` gives their contrasts."""
    n_parts, named = part.max() + 1, f"{listing(keys)} in {option('confounder_keys')}"
    if n_parts > min(MAX_BATCHES, np.sum(part >= 0) / 3):
        raise ValueError(
            f"{named} cuts the batches into {n_parts:,} parts. Each value is taken as a level, so group a continuous "
            "column into a few stages."
        )
    if design().shape[1] >= n_parts - 1:
        raise ValueError(
            f"Every batch of {batches.key!r} differs from the others in {named}, so batch and biology cannot be told "
            f"apart. It takes two batches of one condition: name the samples in {option('batch_key')}, or group the "
            "levels."
        )


def check_columns(
    columns: Sequence[Labels], levels: Sequence[np.ndarray], keys: Sequence[str], design: np.ndarray
) -> None:
    """Refuse a batch column that the conditions in `design` determine. `levels` has each part's code in each column."""
    for column, level in zip(columns, levels, strict=True):
        contrasts = condition_design([level])
        if contrasts.size and np.allclose(contrasts, design @ (design.T @ contrasts)):
            raise ValueError(
                f"{column.key!r} follows from {listing(keys)} in {option('confounder_keys')}, so its effect cannot be "
                f"told from the biology to keep. Leave it out of {option('batch_key')} to keep both, or leave out "
                f"{option('confounder_keys')} to remove both."
            )


def check_padding(batches: Labels, batch: np.ndarray, padding: Padding) -> None:
    """`batch` is that of each part which the `padding` describes."""
    if not padding.narrow.any():
        return
    names = listing([batches.labels[one] for one in np.unique(batch[padding.narrow])])
    cause = f"Batch {names} has only zeros in many of the genes that vary, as an outer join leaves them"
    apart = "integrate the other batches, and place it on a Reference of those with map_query"
    warn(
        f"{cause}, so all cells are embedded by {padding.kept.sum():,} genes. To use the rest, {apart}."
        if padding.cut
        else f"{cause}, so its cells may stay apart. Name the genes that it measured in {option('genes')}, or {apart}."
    )


def linked_groups(batch: np.ndarray, state: np.ndarray) -> np.ndarray:
    """(batches,) a code that two batches share if states tie them together, directly or through others."""
    cells = (batch >= 0) & (state >= 0)
    has = csr_array((np.ones(cells.sum()), (batch[cells], state[cells])), (batch.max() + 1, state.max() + 1))
    return connected_components(has @ has.T, directed=False)[1]


def check_matches(batches: Labels, label: np.ndarray, state: np.ndarray, groups: np.ndarray) -> None:
    """`groups` are the same for batches that states tie together."""
    names, counts, cells = np.array(batches.labels), np.bincount(groups), list(members(batches.codes).values())
    if len(small := names[[len(own) < _FEW_CELLS and label[own].max() < 0 for own in cells]]):
        warn(
            f"Batch {listing(small)} has fewer than {_FEW_CELLS} cells, so its states are little more than a guess. "
            f"Give its labels in {option('label_key')}, or leave it out."
        )
    # The largest batch may well be an atlas, of which the others hold a small part.
    if len(thin := names[1:][[0 < np.mean(state[own] >= 0) < _THIN_SHARE for own in cells[1:]]]):
        warn(
            f"Under {_THIN_SHARE:.0%} of the cells of batch {listing(thin)} have a counterpart in another batch, so "
            f"its correction rests on those few. If more are shared, give some labels in {option('label_key')}."
        )
    if len(counts) > 1:
        apart = groups != counts.argmax()
        who = f"Batch {listing(names[apart])} seems to share no cell state with {listing(names[~apart])}"
        warn(
            f"{who}, so batch and biology cannot be told apart, and they are not brought together. If they do hold "
            f"the same types, label a few such cells in each and name the column in {option('label_key')}."
        )
    elif label.max() < 0 and len(np.unique(state[state >= 0])) == 1:
        warn(
            "The batches share only one cell state, so nothing confirms that it is the same in each, and they may "
            "share none. All that differs between its cells is taken for a batch effect."
        )
