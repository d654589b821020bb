"""Reading what a correction learned."""

import numpy as np
import pandas as pd
from anndata import AnnData

from ._correction.correction import Correction, read_record
from ._maps.base import STATUS_NAMES
from ._utils.messages import listing

__all__ = ["parameters"]


def parameters(adata: AnnData | Correction, key: str | None = None, *, by_state: bool = False) -> pd.DataFrame:
    """Each gene's scale and shift, as a tidy table.

    Parameters
    ----------
    adata
        Corrected data, or a correction.
    key
        The record or the output it describes, such as the `key_added` of the correction; needed only where there are
        several.
    by_state
        For a local map: give each cell state's own map, with a ``state`` column, in place of the shared one.

    Returns
    -------
    DataFrame
        One row for each gene and source.

        ``gene``, ``source``
            Which gene, in which batch.
        ``scale``, ``shift``
            The map ``scale * x + shift``; with zeros kept it applies to the non-zero values.
        ``scale_se``, ``shift_se``
            Standard errors; NaN where the method gives none.
        ``status``
            ``"corrected"``; ``"shift only"`` for a constant gene or a tiny batch; or, for a gene that was left alone,
            ``"absent"`` from the source or the target, ``"unobserved"`` in the cells that could be compared, or
            ``"skipped"`` by `genes`.
        ``lifted``, ``lift_share``, ``lift``
            Where zeros may be lifted: whether any are, their share, and the mean of their new values.
        ``one_sided``
            Whether only the source or only the target detects the gene, beyond chance.
    """
    correction = read_record(adata, key)
    if not correction.sources:
        raise ValueError(
            f"This correction only removed {listing(correction.remove)} from a single batch, so it has no scale or "
            "shift. What it took from each sample is the values from before less those after."
        )
    if by_state:
        return _by_state(correction)
    if not (arrays := correction._map.parameters()):
        raise ValueError(
            "A map that mixes features has no scale for each gene. Read `matrix` and `shift` of its cs.Correction."
        )
    columns = {name: values.ravel() for name, values in arrays.items()}
    return pd.DataFrame(
        {
            "gene": np.tile(correction.genes, len(correction.sources)),
            "source": np.repeat(correction.sources, len(correction.genes)),
            **columns,
            "status": pd.Categorical.from_codes(columns["status"], STATUS_NAMES),
        }
    )


def _by_state(correction: Correction) -> pd.DataFrame:
    if not (arrays := correction._map.by_state()):
        raise ValueError("Only transform_type='local' has a map for each state. Leave by_state out.")
    source, state, n_genes = arrays.pop("source"), arrays.pop("state"), len(correction.genes)
    return pd.DataFrame(
        {
            "gene": np.tile(correction.genes, len(state)),
            "source": np.repeat(np.array(correction.sources)[source], n_genes),
            "state": np.repeat(state, n_genes),
            **{name: values.ravel() for name, values in arrays.items()},
        }
    )
