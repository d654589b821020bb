"""The method, on arrays: design, moments, conditional models, prior, solvers and maps."""
