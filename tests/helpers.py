import json
import os
import shutil
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import goldenctl

REPOSITORY = Path(__file__).parents[1]
BIN = Path(sys.executable).parent
COMMAND = [str(BIN / "goldenctl")]
ENVIRONMENT = {**os.environ, "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}", "COLUMNS": "80"}
ENVIRONMENT.pop("PYTHONDONTWRITEBYTECODE", None)
BF16 = ml_dtypes.bfloat16
NUMPY_TYPES = {"DT_FP16": np.float16, "DT_FP32": np.float32, "DT_BF16": BF16, "DT_INT8": np.int8, "DT_INT32": np.int32}
# Set these low, and small cases are cut into many tiles, panels and stages.
SIZES_OF_TILES = [f"engine.{module}.{name}" for module in ("plan", "walk") for name in ("TILE", "LARGEST_TILE")]
SIZES_OF_TILES += ["engine.storage.MOST_IN_MEMORY", "model.rules.gather_scatter._LONGEST_READ"]


def tool(name):
    """A program's path. Only CI is obliged to have them all."""
    if not (path := shutil.which(name)) and not os.environ.get("CI"):
        pytest.skip(f"{name} is not installed")
    return path


def tree(folder):
    """Every file's bytes, but for the markers, which hold times."""
    files = (path for path in Path(folder).rglob("*") if path.is_file() and path.name != "golden_desc.json")
    return {str(path.relative_to(folder)): path.read_bytes() for path in files if path.name != "scripts.json"}


def verdict(actual, expected, **settings):
    (output,) = goldenctl.judge(actual, expected, **settings).cases[0].outputs
    return output


def status(actual, expected, **settings):
    return goldenctl.judge(actual, expected, explain=False, **settings).cases[0].status


def normal(*shape, dtype="float32", seed=0):
    """A seeded PyTorch tensor."""
    import torch

    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(getattr(torch, dtype))


def passes(actual, expected, **settings):
    """True for a pass and False for a failure. "Cannot be judged" is neither, and satisfies no test."""
    (case,) = goldenctl.judge(actual, expected, explain=False, **settings).cases
    assert case.status in ("pass", "fail"), [each.message for each in case.outputs]
    return case.status == "pass"


def with_standard(standard, golden):
    """The settings that choose a standard. A cross-check gets a baseline with no error."""
    return {"standard": standard, "baseline": golden if standard == "cross-check" else None}


def value_of(formula, *arrays):
    return goldenctl.reference(formula, *arrays).golden


@dataclass
class Project:
    """A user's working folder."""

    path: Path

    def __truediv__(self, name):
        return self.path / name

    def write(self, name, content):
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).encode())
        return path

    def case(self, keys, name="c"):
        """Generates the one case `S.<name>` from the keys of an inline table, and loads it."""
        self.write("cases.toml", f"[suite.S.cases]\n{name} = {{ {keys} }}\n")
        self.gen()
        return goldenctl.load(self.path / "golden" / f"S.{name}")

    def gen(self, *patterns, output="golden", **options):
        return goldenctl.gen(list(patterns) or None, self.path / output, catalog=self.path / "cases.toml", **options)

    def check(self, *patterns, **options):
        return goldenctl.check(self.path / "out", self.path / "golden", list(patterns) or None, **options)

    def start(self, *arguments, env=None, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "cwd": self.path, **options}
        return subprocess.Popen([*COMMAND, *map(str, arguments)], env={**ENVIRONMENT, **(env or {})}, **options)

    def run(self, *arguments, status=0, **options):
        process = self.start(*arguments, **options)
        out, err = process.communicate(timeout=300)
        assert status is None or process.returncode == status, (out, err)
        assert "a bug in goldenctl" not in err
        return subprocess.CompletedProcess(arguments, process.returncode, out, err)

    def json(self, *arguments, **options):
        return json.loads(self.run(*arguments, "--json", **options).stdout, parse_constant=pytest.fail)

    def states(self, *arguments):
        return {case["name"]: case["state"] for case in self.json("list", *arguments)}

    def tensors(self, name, root="golden"):
        """Read as a C++ test would: by config.json alone."""
        folder = self.path / root / name
        config = json.loads((folder / "config.json").read_text())
        return {
            key: np.fromfile(folder / each["bin_file"], NUMPY_TYPES[each["dtype"]]).reshape(each["shape"])
            for key, each in {**config["inputs"], **config["golden_outputs"]}.items()
        }

    def product(self, name):
        tensors = self.tensors(name)
        return (tensors["a"].astype(np.float32) @ tensors["b"].astype(np.float32)).astype(tensors["c"].dtype)

    def dump(self, name, array, file="c.bin"):
        return self.write(f"out/{name}/{file}", np.ascontiguousarray(array).tobytes())


def statuses(report):
    return {case.name: case.status for case in report.cases}
