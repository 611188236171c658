"""Pairing the dumps in a folder with their goldens, and judging each pair."""
