"""Imports one script inside a forked worker, perhaps runs one of its cases, and notes what it touches."""

import builtins
import importlib.util
import inspect
import json
import logging
import os
import random
import sys
import tempfile
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any

import numpy as np

from goldenctl.cases.recorded.writing import write_recordings
from goldenctl.cases.scripts import register
from goldenctl.frontends.scripts.instrumentation import instrumented
from goldenctl.frontends.scripts.running import flush_open_files, recording_script
from goldenctl.support import watching
from goldenctl.support.origins import is_library

# Slow to import, so a worker imports them once for all the cases that need them.
HEAVY_LIBRARIES = ("ml_dtypes", "pandas", "scipy", "torch")
# PyTorch takes seconds to import these when it first works out some shapes for the recording.
_IMPORTED_BY_RECORDING = ("torch._dynamo", "torch.fx.experimental.symbolic_shapes")


class _Seeder:
    """Seeds the global generators, and PyTorch's as soon as it is imported, even in mid-case."""

    def __init__(self) -> None:
        self._seed = 0
        sys.meta_path.insert(0, self)

    def seed(self, seed: int) -> None:
        """Seeds the global generators of Python, NumPy and PyTorch."""
        self._seed = seed % 2**32
        random.seed(self._seed)
        np.random.seed(self._seed)
        if "torch" in sys.modules:
            sys.modules["torch"].manual_seed(self._seed)

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != "torch":
            return None
        found = (finder.find_spec(name, None) for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, found), None)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_seed(module: Any) -> None:
                states = random.getstate(), np.random.get_state()  # Importing it must not move the others.
                execute(module)
                random.setstate(states[0])
                np.random.set_state(states[1])
                module.manual_seed(self._seed)

            spec.loader.exec_module = execute_and_seed  # type: ignore[method-assign]
        return spec


class _Watcher:
    """Notes what the script reads and writes outside its case's folder."""

    def __init__(self, output: str | None) -> None:
        self._log, path = tempfile.mkstemp()  # a file, so that the script's own child processes add to it too
        os.unlink(path)
        self._output = output and os.path.realpath(output) + "/"
        watching.install(lambda: self._note)

    def _note(self, event: watching.Event, name: str) -> None:
        real = "" if event == "variable" else os.path.realpath(name)
        if not (self._output and (real + "/").startswith(self._output)):
            os.write(self._log, json.dumps([event, name]).encode() + b"\n")

    def noted(self, event: watching.Event) -> set[str]:
        lines = os.pread(self._log, os.fstat(self._log).st_size, 0).splitlines()
        return {name for kind, name in map(json.loads, set(lines)) if kind == event}

    def reads(self) -> list[str]:
        modules = (vars(module).get("__file__") for module in list(sys.modules.values()) if inspect.ismodule(module))
        files = {file for file in modules if isinstance(file, str) and os.path.isabs(file) and not is_library(file)}
        return sorted((files | self.noted("read")) - self.noted("written"))


def _noting_imports() -> set[str]:
    """Gives a set that collects the packages imported from now on, even those that the worker has loaded already."""
    imported: set[str] = set()
    plain_import = builtins.__import__

    def noting(name: str, *args: Any, **kwargs: Any) -> Any:
        imported.add(name.partition(".")[0])
        return plain_import(name, *args, **kwargs)

    builtins.__import__ = noting
    return imported


def _takes_index(function: Any) -> bool:
    parameters = inspect.signature(function).parameters
    return "case_index" in parameters or any(each.kind is each.VAR_KEYWORD for each in parameters.values())


def _import(script: Path, folders: list[str]) -> None:
    sys.modules["golden_register"] = register
    sys.path += [str(script.parent), *folders]
    name = script.stem if script.stem not in sys.modules else f"golden_script_{script.stem}"
    spec = importlib.util.spec_from_file_location(name, script)
    assert spec
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    exec(instrumented(script.read_bytes(), str(script)), vars(module))


def _run_case(case: dict[str, Any], seeder: _Seeder) -> dict[str, Any]:
    info = register.last_registered(case["registered"])
    index = {} if case["index"] is None else {"case_index": case["index"]}
    seeder.seed(case["seed"])
    if info is None:
        return {"error": "the script no longer registers this name"}
    result = info.func(case_name=case["name"], output=Path(case["output"]), **index)
    return {} if result else {"error": f"the script returned {result!r}"}


def _registered_names() -> dict[str, Any]:
    names = [
        [name, os.path.basename(origin), info.version, info.timeout, _takes_index(info.func)]
        for name, origin, info in register.REGISTRATIONS
    ]
    return {"names": names}


def run(request: dict[str, Any]) -> dict[str, Any]:
    case = request.get("case")
    seeder, watcher = _Seeder(), _Watcher(case and case["output"])
    logging.basicConfig(level=logging.INFO, format="%(filename)s:%(lineno)d: %(levelname)s: %(message)s")
    seeder.seed(request["seed"])
    imported = _noting_imports()
    with recording_script() as recording:
        _import(Path(request["script"]), request["folders"])
        reply = _run_case(case, seeder) if case else _registered_names()
    reply |= {"reads": watcher.reads(), "variables": sorted(watcher.noted("variable"))}
    reply["libraries"] = sorted(imported.intersection(HEAVY_LIBRARIES, sys.modules))
    if case and "error" not in reply:
        flush_open_files()
        write_recordings(recording, jobs=1, within=Path(case["output"]))
        reply["warm"] = [name for name in _IMPORTED_BY_RECORDING if name in sys.modules]
    return reply
