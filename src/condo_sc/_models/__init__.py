"""Conditional models: each gene's distribution in one batch, given the confounders."""

MODELS = {
    "gp": "gp:GAUSSIAN_PROCESS",
    "linear": "linear:LINEAR",
    "mixture": "mixture:MIXTURE",
    "kernel": "samplers:KERNEL",
    "forest": "samplers:FOREST",
}
"""Where each model's :class:`.base.Family` is."""
