"""Chooses by patterns of names which calls are judged, and in which arithmetic."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

from goldenctl.model.declared import Declared
from goldenctl.support.parameters import require


def _by_pattern(given: object) -> Mapping[str, object]:
    return given if isinstance(given, Mapping) else {} if given is None else {"*": given}


class Selection:
    """Holds the user's patterns. A call goes by several names, and a pattern may match any of them."""

    def __init__(self, compute: object, accumulate: object, only: list[str] | None, exclude: list[str] | None) -> None:
        self._settings = {"compute": _by_pattern(compute), "accumulate": _by_pattern(accumulate)}
        self._only, self._exclude = only, exclude or []
        patterns = [*self._settings["compute"], *self._settings["accumulate"], *(only or ()), *self._exclude]
        for pattern in patterns:
            require(isinstance(pattern, str), f"a pattern of names must be text, not a {type(pattern).__name__}")
        for key, table in self._settings.items():
            for value in table.values():
                Declared.parse(**{key: value})
        self.unmatched = dict.fromkeys(each for each in patterns if each != "*")

    def _matching(self, patterns: Sequence[str], names: Sequence[str]) -> list[str]:
        found = [each for each in patterns if any(name == each or fnmatchcase(name, each) for name in names)]
        for pattern in found:
            self.unmatched.pop(pattern, None)
        return found

    def declared(self, names: Sequence[str]) -> Declared | None:
        """Gives the arithmetic of a call, in which the first pattern that matches decides. None leaves it out."""
        values = [[table[each] for each in self._matching([*table], names)] for table in self._settings.values()]
        is_wanted = self._only is None or self._matching(self._only, names)
        if self._matching(self._exclude, names) or not is_wanted:
            return None
        return Declared.parse(*(next(iter(each), None) for each in values))
