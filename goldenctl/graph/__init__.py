"""A formula as a graph of few primitives. This package knows shapes and dtypes, and nothing of errors."""
