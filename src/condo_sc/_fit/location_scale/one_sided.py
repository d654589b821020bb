"""Genes that only one side detects: silencing those that the target lacks, and telling the user of them."""

import numpy as np

from ..._maps.base import Status
from ..._maps.lifting import Lifting
from ..._utils.messages import inform, listing, option, warn
from ..states import States, gather
from ..study import Study
from .presence import Presence

# A gene that comes or goes in this share of a state's cells changes a dot plot at a glance.
_VISIBLE = 0.25
# A state's rate is pulled towards zero by this many cells, so that one stray value is not such a share.
_FEW_CELLS = 4


def settle_one_sided(mapping: Lifting, presence: Presence, study: Study, states: States) -> None:
    """Silence the genes that the target never detects, mark all that only one side does, and warn if that shows."""
    having = np.array([one.present for one in study.summaries])
    silenced, lacking = presence.silenced(study.design, study.summaries), presence.silent[1:] & having[0]
    mapping.scale[silenced], mapping.shift[silenced], mapping.status[silenced] = 0, 0, Status.SHIFT_ONLY
    mapping.scale_se[silenced], mapping.shift_se[silenced] = np.nan, 0
    mapping.one_sided[:] = lacking | (having[1:] & presence.silent[0])
    if not len(genes := np.flatnonzero(mapping.one_sided.any(axis=0))):
        return
    rates = np.array([_highest_rate(study, states, batch, genes) for batch in range(len(having))])
    lifted = rates[0] if study.options.method.by_state else mapping.lift_share[:, genes]
    affected = (np.where(lacking[:, genes], lifted, rates[1:]) * mapping.one_sided[:, genes]).max(axis=0)
    counted = f"Only one side detects {len(genes):,} gene{'s' * (len(genes) > 1)}"
    if affected.max() < _VISIBLE:
        inform(f"{counted}, which changes few cells. See the column 'one_sided' of the parameters.")
        return
    genes, batches = genes[np.argsort(-affected, kind="stable")], np.array(study.design.batches[1:])
    names = study.columns[genes] if study.names is None else study.names[study.columns[genes]]
    findings = {
        "which the target never detects, are set to zero in": silenced,
        "which the target never detects, keep their values in": mapping.one_sided & ~lacking & ~silenced,
        "which the target detects, have zeros lifted where its states allow it, but are never detected in": lacking,
    }
    told = (
        f"Genes {listing(names[found[:, genes].any(axis=0)], 6)}, {what} batch "
        f"{listing(batches[found.any(axis=1)], 6)}."
        for what, found in findings.items()
        if found.any()
    )
    warn(
        f"{counted}. {' '.join(told)} The column 'one_sided' of the parameters marks them all. If their zeros stand "
        "for values that were not measured, as after an outer join, set them to NaN. In correct or fit, "
        f"{option('genes')} or {option('keep_zeros', True)} will do too."
    )


def _highest_rate(study: Study, states: States, batch: int, genes: np.ndarray) -> np.ndarray:
    """(genes,) a batch's rate of detection in the state where it is highest."""
    sums = gather(study, states, batch, np.flatnonzero(states.sizes[batch]), np.ones(len(genes), bool), genes)
    return (sums.detected / (sums.seen + _FEW_CELLS)).max(axis=0)
