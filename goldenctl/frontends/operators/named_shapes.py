"""Reads a signature that is written as names of sizes. A name that starts with `*` stands for any number of axes."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from goldenctl.frontends.operators.signature import Signature, Tensor
from goldenctl.support.parameters import Length, Parameter, Sizes, require
from goldenctl.tensors.boxes import Shape


class NamedShapes:
    """Tensors with shapes such as "rows width", which give an operator's parameters and its signature."""

    def __init__(self, inputs: Mapping[str, str | Tensor], outputs: Mapping[str, str | Tensor], split: list[str]):
        self._inputs, self._outputs = (
            {name: Tensor(given) if isinstance(given, str) else given for name, given in side.items()}
            for side in (inputs, outputs)
        )
        self._split = [word.lstrip("*") for word in split]
        for word in self._split:
            is_everywhere = all(word in _words(t, bare=True) for t in self._outputs.values())
            require(is_everywhere, f"split={word!r} must name an axis of every output")

    def parameters(self) -> dict[str, Parameter]:
        words = [word for t in (*self._inputs.values(), *self._outputs.values()) for word in _words(t)]
        return {w.lstrip("*"): Parameter(Sizes if w[0] == "*" else Length) for w in words if not w.isdigit()}

    def signature(self, **sizes: Any) -> Signature:
        def concrete(tensor: Tensor) -> Tensor:
            axes: list[tuple[int, str | None]] = []
            for word in _words(tensor, bare=True):
                given = int(word) if word.isdigit() else sizes[word]
                for place, size in enumerate(given if isinstance(given, tuple) else [given]):
                    label = f"{word}{place}" if isinstance(given, tuple) else word
                    axes.append((size, label if word in self._split else None))
            return replace(tensor, shape=tuple(size for size, _ in axes), axes=tuple(label for _, label in axes))

        inputs, outputs = ({name: concrete(t) for name, t in side.items()} for side in (self._inputs, self._outputs))
        return Signature(inputs, outputs)

    def infer(self, shapes: Mapping[str, Shape], _: Mapping[str, Any]) -> dict[str, Any]:
        sizes: dict[str, Any] = {}
        for name, shape in shapes.items():
            words, rest = _words(self._inputs[name]) if name in self._inputs else [], list(shape)
            for place, word in enumerate(words):
                count = len(rest) - (len(words) - place - 1) if word[0] == "*" else 1
                require(0 <= count <= len(rest), f"{name} has shape {shape}, but its axes are {' '.join(words)!r}")
                taken, rest = rest[:count], rest[count:]
                sizes.setdefault(word.lstrip("*"), tuple(taken) if word[0] == "*" else taken[0])
        return sizes


def _words(tensor: Tensor, bare: bool = False) -> list[str]:
    words = tensor.shape.split() if isinstance(tensor.shape, str) else map(str, tensor.shape)
    return [word.lstrip("*") if bare else word for word in words]
