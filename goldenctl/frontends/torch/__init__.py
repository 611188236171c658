"""The PyTorch front end: a function runs once, on tensors that only record its ATen calls.

PyTorch decides each result's shape, dtype and strides, and breaks most operators down into the few that we lower to nodes.
"""

import importlib

from goldenctl.errors import GoldenctlError

_OLDEST = (2, 6)


def _version() -> str:
    try:
        return str(importlib.import_module("torch").__version__)
    except ModuleNotFoundError as error:
        raise GoldenctlError(f"this formula needs PyTorch, which cannot be imported: {error}") from error


def is_supported() -> bool:
    return tuple(int(part) for part in _version().split(".")[:2]) >= _OLDEST


def require_supported() -> None:
    if not is_supported():
        oldest = ".".join(map(str, _OLDEST))
        raise GoldenctlError(f"recording a PyTorch function needs PyTorch {oldest} or later, and this is {_version()}")
