"""Whether a sample could be read back from what was learned, which must then not be saved."""

from collections.abc import Mapping

import numpy as np

from .._design.design import Design
from .._utils.messages import listing, option


def exposure(design: Design, technical: Mapping[str, np.ndarray], fit_on: np.ndarray | None, n_mixed: int) -> str:
    """Why, with the way out; empty if none could. `n_mixed` is the number of features that the map mixes."""
    sizes = design.sizes.sum(axis=1)
    if n_mixed and sizes.min() <= n_mixed:
        return (
            f"An affine map of {n_mixed:,} features spans the {sizes.min():,.0f} samples of a batch. Fit it on fewer "
            f"features, or use {option('transform_type', 'location-scale')}."
        )
    # A batch's one control, as the pooled channel of a TMT set is, was chosen to stand for it.
    alone = design.sizes @ ((design.cover > 0).sum(axis=0) > 1) == 1
    if fit_on is None and alone.any():
        return (
            f"Batch {listing(np.array(design.batches)[alone])} has one sample that can be compared, whose values its "
            "shift gives away. Fit again without that batch."
        )
    for name, values in technical.items():
        levels, counts = np.unique(values[design.cell_stratum >= 0], return_counts=True)
        if fit_on is None and values.dtype.kind != "f" and len(single := levels[(counts == 1) & (levels != "")]):
            return (
                f"Level {listing(single)} of {name!r} has one sample, whose values its effect gives away. Set that "
                "level to missing, and fit again."
            )
    return ""
