"""Stands in for the module that scripts know as `golden_register`. It has that name only inside a worker."""

import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

from goldenctl.support import file_names

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass
class GoldenRegInfo:
    """Holds a registered function and its settings, under PyPTO's names."""

    func: Callable[..., Any]
    version: int = 0
    timeout: float | None = None


# In order: the name, the file whose top level registered it, and what was registered.
REGISTRATIONS: list[tuple[str, str, GoldenRegInfo]] = []


def last_registered(name: str) -> GoldenRegInfo | None:
    return next((info for each, _, info in reversed(REGISTRATIONS) if each == name), None)


class GoldenRegister:
    """Registers the functions that make goldens, with the interface of PyPTO's class."""

    @classmethod
    def reg_golden_func(
        cls, case_names: str | Iterable[str], version: int = 0, timeout: float | None = None
    ) -> Callable[[Function], Function]:
        def register(func: Function) -> Function:
            frame = sys._getframe(1)
            while frame.f_code.co_name != "<module>" and frame.f_back:
                frame = frame.f_back
            for name in [case_names] if isinstance(case_names, str) else case_names:
                if not (isinstance(name, str) and isinstance(version, int) and isinstance(timeout, int | float | None)):
                    raise TypeError(f"cannot register {name!r} with version={version!r} and timeout={timeout!r}")
                info = GoldenRegInfo(func, version, timeout)
                REGISTRATIONS.append((file_names.case_name(name), frame.f_code.co_filename, info))
            return func

        return register

    @classmethod
    def get_golden_func(cls, case_name: str) -> tuple[GoldenRegInfo | None, int | None]:
        name = case_name.replace("*", "").removesuffix("/")
        parent, _, last = name.rpartition("/")
        index = int(last) if parent and last.isdigit() else None
        return last_registered(name if index is None else parent), index

    @classmethod
    def get_golden_func_num(cls) -> int:
        return len({name for name, _, _ in REGISTRATIONS})
