"""Gives a plugin its own copies of the user's modules.

The caller may have imported a helper before it was edited, and cached bytecode can hide a quick edit. So each
load of a plugin compiles the modules that it imports from their source, apart from the caller's.
"""

import builtins
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any
from weakref import WeakSet

from goldenctl.support.origins import is_library

_LOCK = threading.RLock()  # sys.modules is shared by every thread
_OF_PLUGINS: WeakSet[ModuleType] = WeakSet()


def _file_of(module: object) -> str:
    """Gives a module's file, or the first folder of a namespace package."""
    names = vars(module) if isinstance(module, ModuleType) else {}
    if isinstance(names.get("__file__"), str):
        return names["__file__"]
    folders = names.get("__path__")
    return next(iter(vars(folders).get("_path", ())), "") if hasattr(folders, "_path") else ""


def _users_modules() -> dict[str, ModuleType]:
    """Gives the user's loaded modules. A package with compiled parts cannot be imported twice, so it is left out."""
    files = {name: _file_of(module) for name, module in list(sys.modules.items())}
    own = {name: file for name, file in files.items() if file and not is_library(file) and name != "__main__"}
    compiled = {name.partition(".")[0] for name, file in own.items() if file.endswith(tuple(EXTENSION_SUFFIXES))}
    tops = {name.partition(".")[0] for name in own if name.partition(".")[0] in own} - compiled
    return {name: sys.modules[name] for name in own if name.partition(".")[0] in tops}


class Modules:
    """Finds, loads and keeps the modules of one plugin. `on_read` is told the path of each source file."""

    def __init__(self, folder: Path, on_read: Callable[[str], None]) -> None:
        self._folder, self._on_read = str(folder), on_read
        self._loaded: dict[str, ModuleType] = {}
        self._is_entered = False
        self._builtins = {**vars(builtins), "__import__": self._import}

    def execute(self, module: ModuleType) -> None:
        """Runs a module from its source and not from a cache, and routes its imports to these private copies."""
        path = str(module.__file__)
        vars(module)["__builtins__"] = self._builtins  # so that imports inside functions come here too
        self._on_read(path)
        with self._entered():
            sys.modules[module.__name__] = module
            exec(compile(Path(path).read_bytes(), path, "exec"), vars(module))

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        finders = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path) for finder in finders)), None)
        if spec and spec.origin and spec.origin.endswith(".py") and not is_library(spec.origin):
            spec.loader = SourceFileLoader(name, spec.origin)
            spec.loader.exec_module = self.execute  # type: ignore[method-assign]
        return spec

    def _import(self, name: str, *args: Any, **kwargs: Any) -> ModuleType:
        top = sys.modules.get(name.partition(".")[0])
        if top and is_library(_file_of(top) or "<built-in>") and name.partition(".")[0] not in self._loaded:
            return builtins.__import__(name, *args, **kwargs)
        with self._entered():
            return builtins.__import__(name, *args, **kwargs)

    @contextmanager
    def _entered(self) -> Iterator[None]:
        with _LOCK:
            if self._is_entered:
                yield
                return
            callers = {name: sys.modules.pop(name) for name in _users_modules()}
            sys.modules.update(self._loaded)
            sys.path.insert(0, self._folder)
            sys.meta_path.insert(0, self)
            PathFinder.invalidate_caches()
            self._is_entered = True
            try:
                yield
            finally:
                self._is_entered = False
                sys.meta_path.remove(self)
                sys.path.remove(self._folder)
                # They stay where the caller has none of that name, since pickle looks for them there.
                self._loaded = _users_modules()
                _OF_PLUGINS.update(self._loaded.values())
                replaced = {name for name in self._loaded if callers.get(name) in _OF_PLUGINS}
                sys.modules.update({name: module for name, module in callers.items() if name not in replaced})
