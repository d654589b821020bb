"""The microarray study that ships with the package."""

from importlib.resources import files

import numpy as np
import pandas as pd
from anndata import AnnData


def bladderbatch() -> AnnData:
    """Microarrays of 57 bladder samples, run in five batches that hold different kinds of sample.

    Measured by Dyrskjøt et al. (2004) and packaged for Bioconductor by Jeffrey T. Leek, under the Artistic
    License 2.0. The data ship with this package, so nothing is downloaded.

    Returns
    -------
    AnnData
        57 samples x 22,283 probe sets.

        ``X``
            Normalised log expression, dense float32.
        ``obs["batch"]``
            ``"1"`` to ``"5"``.
        ``obs["cancer"]``
            ``"Biopsy"``, ``"Cancer"`` or ``"Normal"``.
        ``obs["outcome"]``
            The same, with the cancers split into three kinds.
    """
    with (files(__package__) / "_data" / "bladderbatch.npz").open("rb") as file, np.load(file) as stored:
        columns = {key: pd.Categorical(stored[key].tolist()) for key in ("batch", "cancer", "outcome")}
        return AnnData(
            stored["X"],
            obs=pd.DataFrame(columns, index=stored["samples"].tolist()),
            var=pd.DataFrame(index=stored["probes"].tolist()),
        )
