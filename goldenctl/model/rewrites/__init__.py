"""Rewrites of a formula's graph that keep its values, and show the rules what its errors have in common."""
