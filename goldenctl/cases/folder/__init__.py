"""Keeps the golden folder: its JSON files, freshness, locking, publishing and cleaning."""
