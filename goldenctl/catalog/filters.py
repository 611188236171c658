"""gtest filters, selection files and shards."""

import fnmatch
import itertools
import os
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import xxhash

from goldenctl.errors import GoldenctlError, did_you_mean
from goldenctl.names import family_of


def _normal(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def is_literal(pattern: str) -> bool:
    return "*" not in pattern and "?" not in pattern


def _translate(pattern: str) -> str:
    return fnmatch.translate(pattern.replace("[", "[[]"))


def matches(pattern: str, name: str) -> bool:
    return re.match(_translate(pattern), _normal(name)) is not None


class Patterns:
    """Any of several patterns. Thousands of plain names cost no more than one."""

    def __init__(self, patterns: Iterable[str]) -> None:
        self.all = [_normal(pattern.strip()) for pattern in patterns if pattern.strip()]
        self._names = {pattern.removesuffix("/") for pattern in self.all if is_literal(pattern)}
        wild = [_translate(pattern) for pattern in self.all if not is_literal(pattern)]
        self._wild = re.compile("|".join(wild)) if wild else None

    def __contains__(self, name: str) -> bool:
        """The name of a parameterised test stands for all its indices."""
        forms = {_normal(name), _normal(family_of(name))}
        return bool(forms & self._names or (self._wild and any(map(self._wild.match, forms))))


@dataclass(frozen=True)
class Shard:
    index: int
    count: int

    @classmethod
    def parse(cls, text: str) -> "Shard":
        found = re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*([0-9]{1,9})\s*", text)
        if not found or not 1 <= int(found[1]) <= int(found[2]):
            raise GoldenctlError(f"--shard takes I/N with I from 1 to N, not {text!r}")
        return cls(int(found[1]), int(found[2]))

    def __contains__(self, name: str) -> bool:
        """By the name alone, so that every command on every machine agrees, whatever else is selected."""
        return xxhash.xxh3_64_intdigest(family_of(name).encode(errors="replace")) % self.count == self.index - 1


class Filter:
    """Several gtest filters, `wanted:wanted-unwanted:unwanted`. One with only a negative part applies to all.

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

    @property
    def wanted(self) -> list[str]:
        return [pattern for wanted, _ in self.parts for pattern in wanted.all]

    def __contains__(self, name: str) -> bool:
        is_wanted = self.is_everything or any(name in wanted and name not in but for wanted, but in self.parts)
        return is_wanted and name not in self.excluded

    def unmatched(self, names: Iterable[str]) -> list[str]:
        forms = {_normal(form) for name in names for form in (name, family_of(name))}
        return [
            pattern
            for pattern in self.wanted
            if pattern.removesuffix("/") not in forms
            and (is_literal(pattern) or not any(map(re.compile(_translate(pattern)).match, forms)))
        ]


def no_match(patterns: Sequence[str], names: Iterable[str], where: str) -> GoldenctlError:
    known = list(names)
    if not patterns:
        return GoldenctlError(f"no case in {where} is selected")
    suites = {name.partition(".")[0] + ".*" for name in known}
    bare = [name for name in known if patterns[0].strip("*").lower() in name.lower()][:3]
    near = did_you_mean(patterns[0], [*suites, *known[:5000]], 3) or (f"; did you mean {bare[0]!r}?" if bare else "")
    if any(map(os.path.exists, patterns[:100])):
        near = "; if the shell put a file name in place of a pattern, quote it or write -c=PATTERN" + near
    more = f" (nor {len(patterns) - 1} more of the patterns)" if len(patterns) > 1 else ""
    return GoldenctlError(f"no case in {where} matches {patterns[0]!r}{more}{near}")


def parse_selection(text: str) -> list[str]:
    """Filters, one a line; or the names in the output of `--gtest_list_tests`, less the disabled tests."""
    lines = [line for raw in text.splitlines() if (line := re.sub(r"(^|\s)#.*", "", raw).rstrip())]
    if not any(line.endswith(".") and after[0] == " " for line, after in itertools.pairwise(lines)):
        return [line.strip() for line in lines]
    names, suite = [], ""
    for line in lines:
        if line[0] != " ":
            suite = line if line.endswith(".") and " " not in line else ""  # gtest's main prints a banner
        elif suite and not re.search(r"(^|[/.])DISABLED_", suite + line.strip()):
            names.append(suite + line.strip())
    return names
