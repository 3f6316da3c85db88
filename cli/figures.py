"""Figures for people, which `compare/figures.py` rounds."""

from kapso_cost.compare.figures import figure, percent, rounded, with_unit

__all__ = ["figure", "percent", "rounded", "with_unit"]
