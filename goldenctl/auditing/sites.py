"""Finds the module and the line of source that a call belongs to."""

import os
import sys
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from types import FrameType
from typing import Any

import torch
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook

from goldenctl.auditing.results import Site
from goldenctl.tensors import trees

_PLUMBING = {"goldenctl", "torch", "torch_npu", *sys.stdlib_module_names}
_HANDLERS = ("__torch_dispatch__", "__torch_function__")
_REMEMBERED = 1 << 17  # steps of autograd. A training step of a large model has about a tenth as many.


@cache
def _is_plumbing(package: str, file: str) -> bool:
    """Says whether a file is PyTorch's, Python's or ours. An installed model's is not, and neither is a user's `test.py`."""
    is_pythons = file.startswith((os.path.dirname(os.__file__), "<frozen"))
    return package in _PLUMBING and (package not in sys.stdlib_module_names or is_pythons)


def calling_line() -> tuple[str | None, int | None]:
    """Gives the innermost line of the model's own code on the stack."""
    frame: FrameType | None = sys._getframe(1)
    while frame:
        code, package = frame.f_code, str(frame.f_globals.get("__name__")).partition(".")[0]
        if not (_is_plumbing(package, code.co_filename) or code.co_name in _HANDLERS):
            return code.co_filename, frame.f_lineno
        frame = frame.f_back
    return None, None


def names_of(site: Site, classes: list[str]) -> list[str]:
    """Gives the names that a pattern may match: of the operator, of the module, and of the modules around it."""
    parts = (site.module or "").split(".")
    modules = [".".join(parts[:count]) for count in range(1, len(parts) + 1)]
    operator = site.operator or ""
    return [*modules, *classes, operator, operator.replace(".", "::"), operator.partition(".")[2]]


class _Running(threading.local):
    def __init__(self) -> None:
        # Each module's id, name and class, and the backward pass that called it.
        self.modules: list[tuple[int, str | None, str, int]] = []


class Sites:
    """Follows the modules that are running. A backward step gets the site of its forward step, in whatever thread."""

    def __init__(self, model: torch.nn.Module | None) -> None:
        self._names: weakref.WeakKeyDictionary[torch.nn.Module, str] = weakref.WeakKeyDictionary()
        self._running, self._thread = _Running(), threading.get_ident()
        self._sites: dict[Site, tuple[Site, list[str]]] = {}
        self._forward: list[tuple[Site, list[str]] | None] = [None] * _REMEMBERED  # a ring, by the numbers of steps
        self._first = self._next = torch.autograd._get_sequence_nr()
        if model is not None:
            self._name(model)

    def _name(self, root: torch.nn.Module) -> None:
        for name, module in trees.unwrapped(root).named_modules():
            self._names.setdefault(module, name)

    def _enter(self, module: torch.nn.Module, _: Any) -> None:
        running = self._running.modules
        if not running and module not in self._names:
            self._name(module)
        name = self._names.get(module, running[-1][1] if running else None)
        running.append((id(module), name, type(module).__name__, torch._C._current_graph_task_id()))

    def _leave(self, module: torch.nn.Module, *_: Any) -> None:
        running = self._running.modules
        if running and running[-1][0] == id(module):
            running.pop()

    @contextmanager
    def following(self) -> Iterator[None]:
        # A module's own hooks would turn PyTorch's fused transformer layer off.
        with register_module_forward_pre_hook(self._enter), register_module_forward_hook(self._leave, always_call=True):
            yield

    def _here(self) -> tuple[Site, list[str]]:
        running = self._running.modules
        module, kind = running[-1][1:3] if running else (None, None)
        site = Site(module, kind, None, *calling_line())
        return self._sites.setdefault(site, (site, [each[2] for each in running]))

    def note_step(self) -> None:
        """Remembers where autograd's newest steps were made. It makes each just before its forward call."""
        if threading.get_ident() == self._thread and (following := torch.autograd._get_sequence_nr()) != self._next:
            here = self._here()
            for number in range(self._next, following):
                self._forward[number % _REMEMBERED] = here
            self._next = following

    def of(self, operator: str) -> tuple[Site, list[str]]:
        """Gives the site of the running operator, and the names that it goes by."""
        (site, classes), step, running = self._here(), torch._C._current_autograd_node(), self._running.modules
        is_recomputed = running and running[-1][3] == torch._C._current_graph_task_id()
        if step is not None and not is_recomputed:
            number = step._sequence_nr()
            is_remembered = max(self._first, self._next - _REMEMBERED) <= number < self._next
            forward, classes = (is_remembered and self._forward[number % _REMEMBERED]) or (site, classes)
            has_own_lines = isinstance(step, torch.autograd.function.BackwardCFunction) and site.file
            lines = site if has_own_lines else forward
            site = replace(forward, file=lines.file, line=lines.line, is_backward=True)
        site = replace(site, operator=operator)
        return site, names_of(site, classes)
