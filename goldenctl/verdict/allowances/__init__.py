"""Deriving goldens and their allowances from a formula."""
