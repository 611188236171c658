"""Finds and runs PyPTO's GoldenRegister scripts, in worker processes."""
