"""Location-scale MMD on all probe sets of bladderbatch (batch 2 onto 5), beside the authors' package, condo 1.1.0.

Both run with their defaults. A lower silhouette of batch is better, and a higher one of cancer.
"""

import sys
from pathlib import Path
from time import perf_counter

from condo import ConDoAdapterMMD

import condo_sc as cs

sys.path.append(str(Path(__file__).parent / "paper"))
from bladderbatch import load, silhouettes

if __name__ == "__main__":
    source, target, *cancer = load()
    labels = [side.astype(str)[:, None] for side in cancer]
    cs.ConDoAdapter(divergence="mmd").fit(source[:, :10], target[:, :10], *labels)  # Compiles the kernels.
    adapters = {
        "condo_sc": cs.ConDoAdapter(divergence="mmd"),
        "condo": ConDoAdapterMMD(transform_type="location-scale", verbose=0),
    }
    seconds = {}
    for name, adapter in adapters.items():
        start = perf_counter()
        adapter.fit(source, target, *labels)
        result = adapter.transform(source)
        seconds[name] = perf_counter() - start
        scores = silhouettes(result, target, *cancer)
        print(f"{name}: {seconds[name]:.2f} s, batch {scores['batch']:.3f}, cancer {scores['cancer']:.3f}", flush=True)
    print(f"{seconds['condo'] / seconds['condo_sc']:.1f} times faster")
