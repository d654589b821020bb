"""The prior: how much each confounder value weighs in the comparison of two batches."""

import numpy as np


def prior_weights(prior: str, source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Weights that sum to one, from the number of cells that each side has at each stratum."""
    source, target = _normalised(source), _normalised(target)
    weights = {"product": np.sqrt(source * target), "source": source, "target": target, "sum": source + target}
    return _normalised(weights[prior])


def _normalised(weights: np.ndarray) -> np.ndarray:
    return weights / (weights.sum() or 1.0)
