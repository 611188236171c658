"""Telling users' files from Python's, installed packages' and goldenctl's own."""

import os
import sys

_ROOTS = (os.path.dirname(os.__file__) + "/", os.path.dirname(os.path.dirname(__file__)) + "/", "<")
_FRAMEWORKS = ("torch", "torch_npu", "numpy")  # These are often built from source, and then lie anywhere.


def _is_in_a_framework(folder: str) -> bool:
    files = (getattr(sys.modules.get(name), "__file__", None) for name in _FRAMEWORKS)
    return any(folder.startswith(os.path.dirname(file) + "/") for file in files if file)


def is_library(file: str) -> bool:
    folder = file + "/"
    is_installed = "/site-packages/" in folder or "/dist-packages/" in folder
    return is_installed or folder.startswith(_ROOTS) or _is_in_a_framework(folder)
