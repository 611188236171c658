"""Telling users' files from Python's, installed packages' and goldenctl's own."""

import os

_ROOTS = (os.path.dirname(os.__file__) + "/", os.path.dirname(__file__) + "/", "<")


def is_library(file: str) -> bool:
    return (file + "/").startswith(_ROOTS) or "/site-packages/" in file + "/" or "/dist-packages/" in file + "/"
