"""The decorator that makes a formula an operator, for built-in and users' operators alike."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from goldenctl.frontends.operators.dependencies import Dependencies
from goldenctl.frontends.operators.named_shapes import NamedShapes
from goldenctl.frontends.operators.signature import Signature, Tensor
from goldenctl.support.parameters import REQUIRED, Length, Parameter, Size, parameters_of, require
from goldenctl.tensors.boxes import Shape
from goldenctl.tensors.dtypes import FLOAT32, as_dtype

Function = Callable[..., Any]
Inference = Callable[[Mapping[str, Shape], Mapping[str, Any]], dict[str, Any]]

# Arguments that goldenctl supplies to a signature or a formula that names them.
_IMPLICIT = ("dtype", "out_dtype", "accumulate", "shapes", "slab")


def _shape_of_first_input(shapes: Mapping[str, Shape], _: Mapping[str, Any]) -> dict[str, Any]:
    return {"shape": next(iter(shapes.values()))}


@dataclass(eq=False)
class Operator:
    """A formula with its signature and settings. `operator` describes the fields."""

    names: tuple[str, ...]
    formula: Function
    signature: Callable[..., Signature]
    sizes: Mapping[str, Parameter] = field(default_factory=dict)  # parameters that only shapes name
    infer: Inference = _shape_of_first_input
    takes: Literal["float", "int"] | None = None
    default_dtype: str = "float32"
    ulps: int = 0
    compute: str | None = None
    derived: bool = True
    torch: bool = False
    summary: str = ""
    dependencies: Dependencies | None = None  # of the plugin that defines it

    @property
    def name(self) -> str:
        return self.names[0]

    @property
    def family(self) -> str | None:
        """Gives the name of a built-in operator's module, or None for a user's operator."""
        package, _, module = self.formula.__module__.rpartition(".")
        return module if package == __package__ else None

    @property
    def mostly_moves(self) -> bool:
        return self.family in ("moves", "indexing")

    @cached_property
    def signature_arguments(self) -> dict[str, Parameter]:
        return {**self.sizes, **parameters_of(self.signature)}

    @cached_property
    def formula_arguments(self) -> dict[str, Parameter]:
        return parameters_of(self.formula)

    @cached_property
    def _own_arguments(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(self.formula).parameters

    @cached_property
    def input_names(self) -> list[str]:
        """Gives the formula's arguments that stand before `*` and have no default but None."""
        own = self._own_arguments.values()
        names = [
            each.name for each in own if each.kind is each.POSITIONAL_OR_KEYWORD and each.default in (each.empty, None)
        ]
        return [name for name in names if name not in (*_IMPLICIT, *self.sizes)]

    def names_for(self, count: int) -> list[str]:
        """Names that many inputs in order. A formula's `**indices` are index0, index1 and so on, and others x1, x2."""
        own = self._own_arguments
        more = range(count - len(self.input_names))
        if "indices" in own and own["indices"].kind is inspect.Parameter.VAR_KEYWORD:
            return [*self.input_names, *(f"index{place}" for place in more)]
        return self.input_names or [f"x{place + 1}" for place in more]

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        """Gives the signature's parameters, and the formula's other arguments."""
        of_formula = {name: each for name, each in self.formula_arguments.items() if name not in self.input_names}
        # The signature's come first, and win.
        merged = {**self.signature_arguments, **of_formula, **self.signature_arguments}
        return {name: parameter for name, parameter in merged.items() if name not in _IMPLICIT}

    def parameters_from(self, shapes: Mapping[str, Shape], given: Mapping[str, Any]) -> dict[str, Any]:
        """Gives the parameters that follow from the shapes of the inputs."""
        inferred = self.infer(shapes, given) if shapes else {}
        return {key: value for key, value in inferred.items() if key in self.parameters}

    def tensor_names(self) -> tuple[list[str], list[str]]:
        """Gives the names of the inputs and outputs, for listings. They are read off the signature of a small case."""
        small: dict[str, Any] = {"dtype": as_dtype(self.default_dtype), "out_dtype": None, "shapes": {}}
        small |= {"accumulate": FLOAT32, "shape": (2, 2), "pads": ((0, 0),) * 2, "input_shapes": ((2,), (2,))}
        for name, parameter in self.signature_arguments.items():
            usual = 2 if parameter.kind in (Size, Length, int, int | float) else (2, 2)
            small.setdefault(name, usual if parameter.default is REQUIRED else parameter.default)
        for more in ({}, {"shape": (2, 2, 2, 2), "to": "nc1hwc0"}):
            with suppress(Exception):  # A signature may well refuse our guesses.
                signature = self.signature(**{name: (small | more)[name] for name in self.signature_arguments})
                optional = [f"{name}?" for name in self.input_names if name not in signature.inputs]
                return [*signature.inputs, *optional], [*signature.outputs]
        return self.input_names, ["..."]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Calls the bare formula, so that one operator can be part of another."""
        return self.formula(*args, **kwargs)


DECLARED: list[Operator] = []


def operator(
    signature: Callable[..., Signature] | None = None,
    *,
    inputs: Mapping[str, str | Tensor] | None = None,
    outputs: Mapping[str, str | Tensor] | None = None,
    split: str = "",
    name: str | Sequence[str] | None = None,
    derived: bool = True,
    torch: bool = False,
    ulps: int = 0,
    compute: str | None = None,
    takes: Literal["float", "int"] | None = None,
    default_dtype: str = "float32",
    infer: Inference | None = None,
    summary: str | None = None,
) -> Callable[[Function], Operator]:
    """Makes a formula an operator.

    Give either `inputs` and `outputs`, which map names to shapes such as "rows width" whose sizes become
    parameters, or a `signature` function that takes parameters and returns a `Signature`.

    split: the sizes along which rows are independent. It is checked, and derived=False runs in slabs along it.
    name: the operator's name, or its names; the function's by default.
    derived: False runs the formula on plain float64 arrays, and judges its floats by the dtype rule.
    torch: whether the formula takes PyTorch tensors.
    ulps: an accuracy in the output's own dtype that always passes, for a function that may run natively.
    compute: the default of that key, for an operator whose kernels all work in one precision.
    takes: the kind of dtype that the operator is limited to.
    infer: parameters from the shapes of arrays, for `goldenctl.reference`.
    """
    is_described = (inputs is None and outputs is None) if signature else (inputs is not None and outputs)
    require(is_described, "operator() needs either a signature function, or inputs= and outputs=")
    require(
        derived or not torch, "torch=True needs a derived verdict; with derived=False, call torch.from_numpy yourself"
    )

    def declare(formula: Function) -> Operator:
        names = tuple(name.split() if isinstance(name, str) else name or [formula.__name__])
        if signature:
            op = Operator(names, formula, signature)
        else:
            named = NamedShapes(inputs or {}, outputs or {}, split.split())
            op = Operator(names, formula, named.signature, named.parameters(), named.infer)
        op.infer, op.takes, op.default_dtype = infer or op.infer, takes, default_dtype
        op.ulps, op.compute, op.derived, op.torch = ulps, compute, derived, torch
        op.summary = summary or (formula.__doc__ or "").strip().partition("\n")[0]
        DECLARED.append(op)
        return op

    return declare
