"""Conditional maximum mean discrepancy (equation 18): pairs of cells, and two solvers."""
