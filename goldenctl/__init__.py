"""Reproducible golden data and derived verdicts for kernel tests.

The names below load on first use, so that the command line pays only for what it runs.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.3.0"

if TYPE_CHECKING:
    from goldenctl.api.arrays import Reference, reference
    from goldenctl.api.auditing import audit
    from goldenctl.api.checking import check
    from goldenctl.api.folders import clean, gen, list_cases
    from goldenctl.api.hunting import hunt
    from goldenctl.api.judging import assert_matches, judge
    from goldenctl.api.loading import load
    from goldenctl.errors import GoldenctlError
    from goldenctl.frontends.numpy import cast, erf, erfc, ignored, may_round, sigmoid, stage, top_k, unjudged
    from goldenctl.frontends.operators.declare import operator
    from goldenctl.frontends.operators.signature import Signature, Tensor
    from goldenctl.frontends.torch.supplied import formula_for
    from goldenctl.frontends.torch.with_gradients import with_gradients
    from goldenctl.verdict.results import Report

_HOMES = {
    "api.arrays": ("Reference", "reference"),
    "api.auditing": ("audit",),
    "api.judging": ("assert_matches", "judge"),
    "frontends.torch.supplied": ("formula_for",),
    "frontends.torch.with_gradients": ("with_gradients",),
    "api.checking": ("check",),
    "api.folders": ("clean", "gen", "list_cases"),
    "api.hunting": ("hunt",),
    "api.loading": ("load",),
    "frontends.numpy": ("cast", "erf", "erfc", "ignored", "may_round", "sigmoid", "stage", "top_k", "unjudged"),
    "verdict.results": ("Report",),
    "errors": ("GoldenctlError",),
    "frontends.operators.declare": ("operator",),
    "frontends.operators.signature": ("Signature", "Tensor"),
}

__all__ = [
    "GoldenctlError",
    "Reference",
    "Report",
    "Signature",
    "Tensor",
    "assert_matches",
    "audit",
    "cast",
    "check",
    "clean",
    "erf",
    "erfc",
    "formula_for",
    "gen",
    "hunt",
    "ignored",
    "judge",
    "list_cases",
    "load",
    "may_round",
    "operator",
    "reference",
    "sigmoid",
    "stage",
    "top_k",
    "unjudged",
    "with_gradients",
]


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{home}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
