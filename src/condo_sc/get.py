"""Reading what a correction learned."""

import numpy as np
import pandas as pd
from anndata import AnnData

from ._core.maps import STATUS_NAMES, ScaleShift
from ._correction import Correction
from ._record import find_record, read_record

__all__ = ["parameters"]


def parameters(adata: AnnData | Correction, key: str | None = None) -> pd.DataFrame:
    """Each gene's scale and shift, as a tidy table.

    Parameters
    ----------
    adata
        Corrected data, or a correction.
    key
        The record or the output it describes, such as the `key_added` of the correction; needed only where there are
        several.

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
    """
    correction = adata if isinstance(adata, Correction) else read_record(adata, find_record(adata, key))
    if not isinstance(correction._map, ScaleShift):
        raise ValueError("An affine map has no scale for each gene. Read `matrix` and `shift` of its cs.Correction.")
    columns = {name: values.ravel() for name, values in correction._map.arrays.items()}
    return pd.DataFrame(
        {
            "gene": np.tile(correction.genes, len(correction.sources)),
            "source": np.repeat(correction.sources, len(correction.genes)),
            **columns,
            "status": pd.Categorical.from_codes(columns["status"], STATUS_NAMES),
        }
    )
