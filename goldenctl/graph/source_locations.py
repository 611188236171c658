"""Where in the user's code each step of a formula was written."""

import itertools
import linecache
from dataclasses import dataclass, field
from functools import cache, cached_property
from types import CodeType, FrameType
from typing import Any

from goldenctl.support.origins import is_library

_is_library = cache(is_library)


@dataclass(eq=False)
class Listing:
    """The lines of one file that a formula ran through: those of whole functions."""

    file: str
    numbers: set[int] = field(default_factory=set)

    @cached_property
    def lines(self) -> dict[int, str]:
        linecache.checkcache(self.file)
        text = linecache.getlines(self.file)
        return {number: text[number - 1].rstrip() for number in sorted(self.numbers) if number <= len(text)}


@dataclass(frozen=True)
class Spot:
    """One call or operator in the source. A line may hold several, which `number` tells apart."""

    listing: Listing
    line: int
    number: int
    columns: tuple[int, int] | None = None  # in bytes, if Python knows them and it all stands on that line

    @property
    def text(self) -> str:
        line = self.listing.lines.get(self.line, "").encode()
        return line[slice(*self.columns)].decode(errors="replace") if self.columns else ""

    def __str__(self) -> str:
        return f"{self.listing.file}:{self.line}"


@dataclass(frozen=True, eq=False)
class Place:
    """A spot, as it was reached through the calls of `caller`. Within a graph, equal places are one object."""

    spot: Spot
    caller: "Place | None" = None
    is_gradient: bool = False  # whether autograd made the step, as the derivative of what stands there

    def chain(self) -> list["Place"]:
        """Lists this place and its callers, from the innermost outwards."""
        places = [self]
        while caller := places[-1].caller:
            places.append(caller)
        return places


def _position(code: CodeType, offset: int) -> tuple[Any, ...]:
    """Gives an instruction's first line, last line, first column and end column, or in Python 3.10 its offset.

    Python 3.11 moves a call to another instruction once it is hot, but keeps its position.
    """
    positions = getattr(code, "co_positions", None)
    return next(itertools.islice(positions(), offset // 2, None)) if positions else (None, None, None, offset)


class Locator:
    """Finds the places of the user's code that runs below one frame."""

    def __init__(self, top: FrameType) -> None:
        self._top = top
        self._listings: dict[str, Listing] = {}
        self._codes: dict[int, CodeType] = {}  # Kept alive, so that their ids stay theirs.
        self._by_offset: dict[tuple[int, int], Spot] = {}
        self._by_position: dict[object, Spot] = {}
        self._places: dict[tuple[int, Place | None, bool], Place] = {}

    def place_of(self, frame: FrameType | None) -> Place | None:
        """Gives a frame's place in the user's code, linked to the places of its callers. Library frames are skipped."""
        frames = []
        while frame and frame is not self._top:
            if not _is_library(frame.f_code.co_filename):
                frames.append(frame)
            frame = frame.f_back
        place = None
        for each in reversed(frames):
            place = self._place(self._spot(each), place, False)
        return place

    def of_gradient(self, place: Place) -> Place:
        return self._place(place.spot, place.caller, True)

    def _place(self, spot: Spot, caller: Place | None, is_gradient: bool) -> Place:
        key = id(spot), caller, is_gradient
        if key not in self._places:
            self._places[key] = Place(spot, caller, is_gradient)
        return self._places[key]

    def _spot(self, frame: FrameType) -> Spot:
        code = frame.f_code
        key = id(code), frame.f_lasti
        if key not in self._by_offset:
            position, line = _position(code, frame.f_lasti), frame.f_lineno
            columns = position[2:] if position[:2] == (line, line) and None not in position else None
            new = Spot(self._listing(code, line), line, len(self._by_position), columns)
            self._by_offset[key] = self._by_position.setdefault((id(code), position), new)
        return self._by_offset[key]

    def _listing(self, code: CodeType, line: int) -> Listing:
        listing = self._listings.setdefault(code.co_filename, Listing(code.co_filename))
        listing.numbers.add(line)
        if id(code) not in self._codes and code.co_name != "<module>":
            last = max(number or 0 for _, _, number in code.co_lines())
            listing.numbers.update(range(code.co_firstlineno, last + 1))
        self._codes[id(code)] = code
        return listing
