"""Pairs the dumps in a folder with their goldens, and judges each pair."""
