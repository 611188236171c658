"""Reads PyPTO's tables of test cases. Each row becomes the keys of an ordinary case."""
