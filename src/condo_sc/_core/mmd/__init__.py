"""Conditional maximum mean discrepancy (equation 18): samplers, the pairs of cells that they give, and two solvers."""

from .fit import fit_across, fit_mmd

__all__ = ["fit_across", "fit_mmd"]
