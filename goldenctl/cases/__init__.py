"""Handles test cases in files: how they are described, how `gen` writes them, and how `check` reads them."""
