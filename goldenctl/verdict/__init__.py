"""Pairing dumps with goldens, scanning them under a standard, and explaining failures."""
