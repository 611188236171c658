"""Selects cases by gtest filters, selection files and shards."""

import fnmatch
import itertools
import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import xxhash

from goldenctl.errors import GoldenctlError, did_you_mean
from goldenctl.support.file_names import family_of

_GTEST_BANNERS = ("Running main() from ", "Note: Google Test filter", "Note: This is test shard")


def _normal(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def is_literal(pattern: str) -> bool:
    return "*" not in pattern and "?" not in pattern


def _literal_start(pattern: str) -> str:
    return re.split(r"[*?]", pattern)[0]


def _translate(pattern: str) -> str:
    return fnmatch.translate(pattern.replace("[", "[[]"))


def _matcher(pattern: str) -> Callable[[str], object]:
    return re.compile(_translate(pattern)).match


def matches(pattern: str, name: str) -> bool:
    return _matcher(pattern)(_normal(name)) is not None


class Patterns:
    """Matches names against any of several patterns. Thousands of plain names cost no more than one."""

    def __init__(self, patterns: Iterable[str]) -> None:
        self.all = [_normal(pattern.strip()) for pattern in patterns if pattern.strip()]
        self._names = {pattern.removesuffix("/") for pattern in self.all if is_literal(pattern)}
        wild = [_translate(pattern) for pattern in self.all if not is_literal(pattern)]
        self._wild = re.compile("|".join(wild)) if wild else None

    def matches(self, name: str) -> bool:
        """Matches as gtest does, except that the full name of a parameterised test stands for all its indices."""
        if _normal(name) in self._names or _normal(family_of(name)) in self._names:
            return True
        return bool(self._wild and self._wild.match(_normal(name)))

    def asks_for(self, name: str) -> bool:
        """Matches as a positive filter does: a wildcard that fits a parameterised test selects its indices too."""
        return self.matches(name) or self.matches(family_of(name))

    def may_match(self, glob: str) -> bool:
        """Says whether a name that fits `glob` may match. Wildcard patterns are compared up to the first wildcard."""
        start = _literal_start(glob)
        starts = (_literal_start(pattern) for pattern in self.all if not is_literal(pattern))
        overlaps = any(start.startswith(other) or other.startswith(start) for other in starts)
        return overlaps or any(map(_matcher(glob), self._names))


@dataclass(frozen=True)
class Shard:
    """Is one of `count` parts into which the cases are divided, counted from 1."""

    index: int
    count: int

    @classmethod
    def parse(cls, text: str | None) -> "Shard":
        if text is None:
            return cls(1, 1)
        found = re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*([0-9]{1,9})\s*", text)
        if not found or not 1 <= int(found[1]) <= int(found[2]):
            raise GoldenctlError(f"--shard takes I/N with I from 1 to N, not {text!r}")
        return cls(int(found[1]), int(found[2]))

    def __contains__(self, name: str) -> bool:
        """Decides by the name alone, so that every command on every machine agrees, whatever else is selected."""
        return xxhash.xxh3_64_intdigest(family_of(name).encode(errors="replace")) % self.count == self.index - 1


class Filter:
    """Combines gtest filters, `wanted:wanted-unwanted:unwanted`. One with only a negative part applies to all.

    `filters` is None where none was given, which means every case.
    """

    def __init__(self, filters: Sequence[str] | None, exclude: Sequence[str], known: Iterable[str]) -> None:
        hyphenated = {_normal(name) for name in known if "-" in name}
        unwanted = [pattern for each in exclude for pattern in each.split(":")]
        grouped: dict[str, list[str]] = {}
        for text in filters or ():
            # A name that holds a hyphen can still be asked for in full.
            is_names = hyphenated and all("-" not in part or _normal(part) in hyphenated for part in text.split(":"))
            wanted, _, negative = (text, "", "") if is_names else text.partition("-")
            if wanted.strip(": "):
                grouped.setdefault(negative, []).extend(wanted.split(":"))
            else:
                unwanted += negative.split(":")
        self.excluded = Patterns(unwanted)
        self.is_everything = not grouped and (filters is None or any("-" in text for text in filters))
        self.parts = [(Patterns(wanted), Patterns(negative.split(":"))) for negative, wanted in grouped.items()]
        self.wanted = [pattern for wanted, _ in self.parts for pattern in wanted.all]

    def __contains__(self, name: str) -> bool:
        is_wanted = any(wanted.asks_for(name) and not but.matches(name) for wanted, but in self.parts)
        return (is_wanted or self.is_everything) and not self.excluded.matches(name)

    def may_select(self, glob: str) -> bool:
        """Says whether some name that fits `glob` may be selected."""
        if is_literal(glob):
            return glob in self
        is_wanted = any(wanted.may_match(glob) and not but.matches(glob) for wanted, but in self.parts)
        return (is_wanted or self.is_everything) and not self.excluded.matches(glob)

    def unmatched(self, names: Iterable[str]) -> list[str]:
        forms = {_normal(form) for name in names for form in (name, family_of(name))}
        unnamed = (pattern for pattern in self.wanted if pattern.removesuffix("/") not in forms)
        return [pattern for pattern in unnamed if is_literal(pattern) or not any(map(_matcher(pattern), forms))]


def no_match(patterns: Sequence[str], names: Iterable[str], where: str) -> GoldenctlError:
    known = list(names)
    if not patterns:
        return GoldenctlError(f"no case in {where} is selected")
    suites = {name.partition(".")[0] + ".*" for name in known}
    containing = [name for name in known if patterns[0].strip("*").lower() in name.lower()]
    near = did_you_mean(patterns[0], [*suites, *known[:5000]], 3)
    if containing and not near:
        near = f"; did you mean {containing[0]!r}?"
    if any(map(os.path.exists, patterns[:100])):
        near = "; if the shell put a file name in place of a pattern, quote it or write -c=PATTERN" + near
    more = f" (nor {len(patterns) - 1} more of the patterns)" if len(patterns) > 1 else ""
    return GoldenctlError(f"no case in {where} matches {patterns[0]!r}{more}{near}")


def parse_selection(text: str) -> list[str]:
    """Reads filters, one a line, or else the names of the enabled tests in the output of `--gtest_list_tests`."""
    uncommented = (re.sub(r"(^|\s)#.*", "", line).rstrip() for line in text.splitlines())
    lines = [line for line in uncommented if line and not line.startswith(_GTEST_BANNERS)]
    if not any(line.endswith(".") and after[0] == " " for line, after in itertools.pairwise(lines)):
        return [line.strip() for line in lines]
    names, suite = [], ""
    for line in lines:
        if line[0] != " ":
            suite = line if line.endswith(".") and " " not in line else ""  # Programs print other things too.
        elif suite and not re.search(r"(^|[/.])DISABLED_", suite + line.strip()):
            names.append(suite + line.strip())
    return names
