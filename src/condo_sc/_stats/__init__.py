"""The statistics that several methods share: shrinking, trends, regression, sampling cells and choosing genes."""
