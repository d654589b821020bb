"""Whether the batches can be matched, and whether they were."""

import numpy as np

from .._design.labels import Labels
from .._utils.messages import listing, option, warn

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


def check_matches(
    batches: Labels, members: list[np.ndarray], label: np.ndarray, state: np.ndarray, groups: np.ndarray
) -> None:
    """`groups` are the same for batches that states tie together."""
    names, counts = np.array(batches.labels), np.bincount(groups)
    if len(small := names[[len(own) < _FEW_CELLS and label[own].max() < 0 for own in members]]):
        warn(
            f"Batch {listing(small)} has fewer than {_FEW_CELLS} cells, so its states are little more than a guess. "
            f"Give its labels in {option('label_key')}, or leave it out."
        )
    # The largest batch may well be an atlas, of which the others hold a small part.
    if len(thin := names[1:][[0 < np.mean(state[own] >= 0) < _THIN_SHARE for own in members[1:]]]):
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
