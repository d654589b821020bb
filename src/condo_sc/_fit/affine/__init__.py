"""The full affine map by KL divergence: Gaussians for each batch, regularised covariances, and the solver."""
