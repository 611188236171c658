"""Explains why dumps failed. Passing runs do not load this package."""
