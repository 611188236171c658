"""Runs a kernel on many variants of one case, and shrinks the first that fails."""
