"""Test cases in files: where they are described, how `gen` writes them, and how `check` reads them."""
