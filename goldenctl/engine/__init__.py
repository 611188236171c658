"""Evaluating a graph in tiles, on several threads and in bounded memory."""
