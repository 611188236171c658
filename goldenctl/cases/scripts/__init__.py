"""Finding and running PyPTO's GoldenRegister scripts, in worker processes."""
