"""Measurements behind the figures in docs/figures.md. The tests run quick subsets of the verdict trials."""
