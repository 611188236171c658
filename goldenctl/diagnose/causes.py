"""Turns an edit that the search has confirmed into a finding."""

import os

from goldenctl.diagnose.evidence import Mismatches
from goldenctl.diagnose.rederived import declaration, if_meant
from goldenctl.diagnose.search import Cause
from goldenctl.edits.edit import ELEMENTS, Edit, Odds
from goldenctl.graph.source_locations import Place
from goldenctl.tensors.dtypes import BFLOAT16, FLOAT16
from goldenctl.verdict.results import Finding

_MOST_RIVALS = 2


def finding_at(place: Place | None, kind: str, message: str) -> Finding:
    if place is None:
        return Finding(kind, message)
    listing, line = place.spot.listing, place.spot.line
    return Finding(kind, message, listing.file, line, listing.lines.get(line, "").strip() or None, listing.lines)


def _line(edit: Edit) -> str | None:
    return os.path.basename(str(edit.place.spot)) if edit.place else None


def _advice(failure: Mismatches, edit: Edit) -> str:
    if edit.kind != "precision":
        return ""
    formats = [edit.held_in] if edit.held_in else [FLOAT16, BFLOAT16]
    keys = (declaration(failure, each, ["compute"]) for each in formats)
    return if_meant(edit.advice or next(filter(None, keys), None))


def _rivals(cause: Cause) -> dict[str, Edit]:
    """Gives, by line, the other edits that are as likely and give the same dump."""
    found: dict[str, Edit] = {}
    for rival in (each for each in cause.rivals if each.odds <= cause.edit.odds):
        is_said = cause.edit.words.startswith(f"{rival.words} (")  # as by a mask, which says where it is made
        if (line := _line(rival)) and line != _line(cause.edit) and not is_said:
            found.setdefault(line, rival)
    return found


def described(failure: Mismatches, cause: Cause) -> Finding:
    edit = cause.edit
    if ELEMENTS in edit.words:
        message = edit.words.replace(ELEMENTS, failure.where()[3:] if cause.is_partial else "every element")
    else:
        message = (f"{failure.where()}, " if cause.is_partial else "") + f"the dump is right if {edit.words}"
    for line, rival in list(_rivals(cause).items())[:_MOST_RIVALS]:
        message += f"; or equally, at {line}, {rival.words.replace(ELEMENTS, 'it')}"
    return finding_at(edit.place, edit.kind, message + _advice(failure, edit))


def with_law(failure: Mismatches, cause: Cause, law: Finding) -> list[Finding]:
    """Gives a finding of a factor or an offset the line of its cause. Where several lines would do, it lists them."""
    placed = finding_at(cause.edit.place, law.kind, law.message)
    if cause.edit.odds is not Odds.VAGUE:
        return [placed, described(failure, cause)]
    if not (rivals := _rivals(cause)):
        return [placed]
    lines = ", ".join(sorted([_line(cause.edit) or "", *rivals], key=lambda line: (len(line), line)))
    return [Finding(law.kind, f"{law.message}; a factor at any of {lines} would give that")]
