"""A factor for each gene's raw counts."""
