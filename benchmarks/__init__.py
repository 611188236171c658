"""Measurements behind the figures in README.md of this folder. The tests run quick subsets of the verdict trials."""
