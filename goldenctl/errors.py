"""The errors that users are meant to read."""

from collections.abc import Iterable

_MOST_LISTED = 30
_A_SLIP = 0.85  # A word this like a known one was mistyped. Any other may come from another library.


class GoldenctlError(Exception):
    """The command cannot run as asked. The message names the cause."""


class RefusedError(GoldenctlError):
    """Going on with a case would be unsafe. It is the folder that is at fault, not the case."""


class MistakesError(GoldenctlError):
    """Several mistakes, told together so that one round of edits can mend them all."""

    def __init__(self, messages: Iterable[str]) -> None:
        self.messages = list(messages)
        heading = [f"{len(self.messages):,} mistakes:"] if len(self.messages) > 1 else []
        super().__init__("\n  ".join([*heading, *self.messages]))


class Mistakes:
    """Collects the errors of steps that do not depend on each other."""

    def __init__(self) -> None:
        self.messages: list[str] = []
        self._place = ""

    def noted(self, place: str = "") -> "Mistakes":
        """For a `with` around one step. `place` comes before its messages."""
        self._place = place
        return self

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, __: object) -> bool:
        if not isinstance(error, GoldenctlError):
            return False
        found = error.messages if isinstance(error, MistakesError) else [str(error)]
        self.messages += [self._place + message for message in found]
        return True

    def stop_if_any(self) -> None:
        if self.messages:
            raise MistakesError(self.messages)


def did_you_mean(word: str, known: Iterable[str], count: int = 1, cutoff: float = 0.5) -> str:
    """A clause that offers the known words nearest to `word`, or nothing if none is near."""
    from difflib import get_close_matches

    by_lower = {name.lower(): name for name in known}
    near = [by_lower[name] for name in get_close_matches(word.lower(), by_lower, count, cutoff)]
    return f"; did you mean {' or '.join(map(repr, near))}?" if near else ""


def unknown(what: str, word: object, known: Iterable[str]) -> GoldenctlError:
    names = list(known)
    hint = did_you_mean(str(word), names)
    if 0 < len(names) <= _MOST_LISTED and not did_you_mean(str(word), names, cutoff=_A_SLIP):
        hint += f"{' Or' if hint else ';'} choose from {', '.join(names)}"
    return GoldenctlError(f"unknown {what} {word!r}{hint}")


def explain(error: BaseException) -> str:
    """One line on any error, without Python's decoration where the cause is outside the program."""
    if isinstance(error, GoldenctlError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    if isinstance(error, MemoryError):
        return "out of memory"
    return f"{type(error).__name__}: {error}"
