"""The full affine map by KL divergence: Gaussians for each batch, regularised covariances, and the solver."""

from .fit import MAX_FEATURES, check_width, fit_affine, mixable

__all__ = ["MAX_FEATURES", "check_width", "fit_affine", "mixable"]
