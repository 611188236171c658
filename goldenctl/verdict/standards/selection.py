"""Which standard was asked for, and with what settings."""

import inspect
import math
import numbers
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from goldenctl.errors import GoldenctlError, unknown
from goldenctl.verdict.standards import published
from goldenctl.verdict.standards.auto import auto
from goldenctl.verdict.standards.criterion import Criterion, Subject

# A standard's settings are its function's keyword arguments.
STANDARDS: dict[str, Callable[..., Criterion]] = {
    "auto": auto,
    "exact": published.exact,
    "ulp": published.ulp,
    "allclose": published.allclose,
    "pypto": published.pypto,
    "mixed": published.mixed,
    "mixed-ttk": published.mixed_ttk,
    "mere": published.mere,
    "cosine": published.cosine,
    "cross-check": published.cross_check,
}
_FOR_FLOATS = ("ulp", "mixed", "mixed-ttk", "mere", "cosine", "cross-check")
_SETTINGS = {name: list(inspect.signature(build).parameters)[1:] for name, build in STANDARDS.items()}
_OWNERS = {key: name for name, keys in _SETTINGS.items() for key in keys if name != "auto"}  # what a setting implies


def _checked_setting(key: str, value: Any) -> Any:
    if key == "level":
        if str(value).upper() not in published.LEVELS:
            raise GoldenctlError(f"level must be one of {', '.join(published.LEVELS)}, not {value!r}")
        return str(value).upper()
    kind, noun = (numbers.Integral, "whole number") if key == "ulp" else (numbers.Real, "number")
    if not isinstance(value, kind) or isinstance(value, bool) or not 0 <= float(value) < math.inf:
        raise GoldenctlError(f"{key} must be a {noun} from 0 up, not {value!r}")
    return value


@dataclass(frozen=True)
class Choice:
    """The name of a standard, and the settings that were given for it."""

    standard: str = "auto"
    settings: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> "Choice | None":
        """Reads `standard` and its settings, of which None means not given. A setting implies its standard."""
        settings = {key.replace("-", "_"): value for key, value in given.items() if value is not None}
        name = settings.pop("standard", None)
        for key, value in settings.items():
            if key not in _OWNERS:
                raise unknown("setting", key, ["standard", *_OWNERS])
            settings[key] = _checked_setting(key, value)
        if name is None and not settings:
            return None
        name = _OWNERS[next(iter(settings))] if name is None else str(name).lower().replace("_", "-")
        if name not in STANDARDS:
            raise unknown("standard", name, STANDARDS)
        for key in settings:
            if key not in _SETTINGS[name]:
                raise GoldenctlError(f"{key} is a setting of the {_OWNERS[key]} standard, not of {name}")
        return cls(name, settings)

    @classmethod
    def with_baseline(cls, given: Mapping[str, Any], has_baseline: bool) -> "Choice | None":
        """Parses as `parse` does, where a baseline may be given. A baseline implies the cross-check, which needs one."""
        choice = cls.parse(given) or (cls("cross-check") if has_baseline else None)
        if choice and choice.standard == "cross-check" and not has_baseline:
            raise GoldenctlError(published.NEEDS_BASELINE)
        if choice and choice.standard != "cross-check" and has_baseline:
            raise GoldenctlError(f"a baseline is for the cross-check standard, not for {choice.standard}")
        return choice

    def over(self, default: "Choice | None") -> "Choice":
        """Adds a case's own settings to these, if it is the case's own standard that is asked for."""
        if default and default.standard == self.standard:
            return Choice(self.standard, {**default.settings, **self.settings})
        return self

    def as_table(self) -> dict[str, Any]:
        return {"standard": self.standard, **self.settings}

    def criterion(self, subject: Subject) -> Criterion:
        """Applies the standard to one tensor. Where it says nothing of integers or of ties, `auto` stands in."""
        is_tolerance = self.standard not in ("auto", "exact")
        if (is_tolerance and subject.basis == "ranks") or (self.standard in _FOR_FLOATS and not subject.dtype.is_float):
            return auto(subject)
        return STANDARDS[self.standard](subject, **self.settings)
