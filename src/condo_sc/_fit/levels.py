"""One fit from a fit inside each level of a column."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from .._design.labels import Labels
from .._design.within import cross, is_crossed, split
from .._maps.chain import side_by_side
from .._utils.messages import listing, logger, option
from .method import Method
from .notes import Within
from .request import Fitted, Request


def fit_levels(request: Request, levels: Labels, method: Method, fit: Callable[[Request], Fitted]) -> Fitted:
    if levels.key == request.batches.key:
        raise ValueError(f"{levels.key!r} is both the batch and {option('within')}, which names a coarser column.")
    parts, comparisons = [], split(request.batches, levels, request.source, request.target, request.confounders.index)
    # One batch that is the target of every level adds no difference between them.
    centred = method.averages and request.target is None and request.source is None
    centred &= all(target is None for _, _, target in comparisons.values())
    for level, (batches, source, target) in comparisons.items():
        try:
            part = fit(replace(request, batches=batches, source=source, target=target, onto_mean=centred))
        except ValueError as error:
            raise ValueError(f"In level {level!r} of {levels.key!r}: {error}") from error
        parts.append(_onto_mean(part, batches, request.say) if centred else part)
    references = {source: part.target for part in parts for source in part.sources}
    targets, crossed = [part.target for part in parts], is_crossed(request.batches, levels)
    everyone = cross(request.batches, levels) if crossed else request.batches
    remark = f"The levels of {levels.key!r} are mapped onto {'their own means' if centred else listing(targets)}."
    if apart := not centred and len(np.unique(request.batches.codes[everyone.positions(targets) >= 0])) > 1:
        remark += " What differs between those batches now differs between the levels."
    logger.warning(remark)
    notes = replace(
        parts[0].notes,
        within=Within(levels.key, crossed, references, centred),
        warnings=[remark] if apart else [],
        profile=[profile for part in parts for profile in part.notes.profile],
        exposes=max(part.notes.exposes for part in parts),
    )
    return replace(
        parts[0],
        sources=tuple(references),
        target=", ".join(targets),
        overlap=pd.concat([part.overlap for part in parts], ignore_index=True),
        map=side_by_side([part.map for part in parts], [len(part.sources) for part in parts]),
        bystanders=tuple(label for label in everyone.labels if label not in {*references, *targets}),
        notes=notes,
    )


def _onto_mean(part: Fitted, batches: Labels, say: np.ndarray | None) -> Fitted:
    """Any one batch's own effect would become part of the difference between the levels."""
    sources = (*part.sources, part.target)
    codes = batches.positions(sources)
    sizes = np.bincount(codes + 1, say, len(sources) + 1)[1:]
    return replace(part, sources=sources, map=part.map.onto_mean(sizes / sizes.sum()))
