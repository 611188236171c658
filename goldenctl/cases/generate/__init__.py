"""Sampling inputs, running a case's formula, and scheduling many cases."""
