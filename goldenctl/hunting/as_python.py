"""Writes a trial of a golden with examples as Python."""

import keyword
import os
import re
import tempfile
from collections.abc import Mapping
from typing import Any

import numpy as np

from goldenctl.hunting.buffers import Form
from goldenctl.hunting.example_sizes import Sizes
from goldenctl.hunting.example_values import Distribution
from goldenctl.hunting.examples import Examples
from goldenctl.hunting.shrinking import MOST_SET
from goldenctl.tensors.codec import decode, encode
from goldenctl.tensors.dtypes import Array, needs_ml_dtypes
from goldenctl.tensors.views import InMemory

_TAKEN = ("np", "torch", "goldenctl", "ml_dtypes", "kernel", "golden", "nan", "inf", "result", "reference")


class _Source(str):
    """Is text that stands in a container's `repr` without quotes."""

    def __repr__(self) -> str:
        return str(self)


def _variable(name: str) -> _Source:
    plain = re.sub(r"\W", "_", name)
    return _Source(f"{plain}_" if plain in _TAKEN or keyword.iskeyword(plain) else plain)


def _values(variable: str, view: InMemory, distribution: Distribution | None, seed: int) -> list[str]:
    """Gives lines that make the values as a NumPy array: from a short expression and a few changes, or from a file."""
    values = view.values()
    if view.dtype.is_float:
        values = values.astype(np.float64 if view.dtype.bits > 32 else np.float32)
    starts: dict[str, Array] = {}
    for value in dict.fromkeys(values.flat[[0, -1]].tolist() if values.size else [0]):
        starts[f'np.full({view.shape}, {value}, "{values.dtype}")'] = np.full(view.shape, value, values.dtype)
    if distribution:
        drawn = decode(encode(distribution.draw(seed, view.shape), view.dtype), view.dtype)
        starts[distribution.as_python(seed, view.shape)] = drawn.astype(values.dtype)
    bits = f"i{values.itemsize}"  # They tell zeros apart, and find NaN equal to itself.
    differing = {text: np.flatnonzero(each.view(bits) != values.view(bits)) for text, each in starts.items()}
    text, places = min(differing.items(), key=lambda each: len(each[1]))
    if values.size <= MOST_SET and len(places) > values.size // 2:
        return [f'{variable} = np.array({values.tolist()}, "{values.dtype}")']
    if len(places) <= MOST_SET:
        changes = [f"{variable}.flat[{places.tolist()}] = {values.flat[places].tolist()}"] if len(places) else []
        return [f"{variable} = {text}", *changes]
    handle, path = tempfile.mkstemp(".npy", f"goldenctl-{variable}-")
    with os.fdopen(handle, "wb") as file:
        np.save(file, values)
    return [f"{variable} = np.load({path!r})"]


def _conversion(variable: str, view: InMemory, form: Form) -> str:
    text, axes = variable, form.axes
    is_permuted, back = axes != sorted(axes), np.argsort(axes).tolist()
    if not form.device:
        text += f".transpose({axes}).copy().transpose({back})" if is_permuted else ""
        dtype = f"ml_dtypes.{form.dtype}" if needs_ml_dtypes(view.dtype) else f'"{form.dtype}"'
        return f"{variable} = {text}.astype({dtype})"
    text = f'torch.tensor({text}).to("{form.device}", {form.dtype})'
    text += f".permute({axes}).contiguous().permute({back})" if is_permuted else ""
    return f"{variable} = {text}" + ".requires_grad_()" * form.requires_grad


def as_python(
    examples: Examples, inputs: Mapping[str, InMemory], sizes: Sizes, seeds: Mapping[str, int], hunt: Mapping[str, Any]
) -> str:
    """Gives a program that fails as the trial did. It runs a hunt with the keywords `hunt`, or with none a plain test."""
    lines = []
    for name, view in inputs.items():
        lines += _values(_variable(name), view, examples.distributions.get(name), seeds.get(name, 0))
        lines.append(_conversion(_variable(name), view, examples.forms[name]))
    call = examples.call({name: _variable(name) for name in inputs}, sizes)

    def arguments(**more: Any) -> str:
        return ", ".join([*map(repr, call.args), *(f"{key}={each!r}" for key, each in {**call.kwargs, **more}.items())])

    options = {key: each if isinstance(each, int) else str(each) for key, each in examples.options.items()}
    if hunt:
        lines += [
            f"result = goldenctl.hunt(kernel, golden, {arguments(**options, **hunt)})",
            "assert result.passed, result",
        ]
    else:
        lines.append(f"reference = goldenctl.reference(golden, {arguments(**options)})")
        lines.append(f"goldenctl.assert_matches(kernel({arguments()}), reference)")
    body = "\n".join(lines)
    imports = [
        "import goldenctl",
        "import numpy as np",
        *(f"import {each}" for each in ("ml_dtypes", "torch") if f"{each}." in body),
    ]
    if re.search(r"\b(inf|nan)\b", body):
        imports.append("from math import inf, nan")
    return "\n".join([*imports, "", body])
