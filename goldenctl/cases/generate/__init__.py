"""Draws a case's inputs, derives its goldens, and schedules many cases."""
