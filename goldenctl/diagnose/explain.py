"""Explains why one dump failed. Each finding is a hypothesis, which is stated only if it holds on the data."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from goldenctl.diagnose import affine, input_ranges, layouts, misplaced, numerics, wrong_values
from goldenctl.diagnose.causes import described, with_law
from goldenctl.diagnose.evidence import Evidence, Mismatches
from goldenctl.diagnose.location import Location, located
from goldenctl.diagnose.search import Cause, search, search_settings
from goldenctl.diagnose.survey import Survey
from goldenctl.edits import OF_CONSTANT_RESULTS, ROUNDS
from goldenctl.edits.edit import Edit, Odds
from goldenctl.model.formula import Formula
from goldenctl.support.parallel import Crew
from goldenctl.tensors.spec import TensorSpec
from goldenctl.tensors.views import View
from goldenctl.verdict.judge import Judged
from goldenctl.verdict.results import Finding
from goldenctl.verdict.vacuous import is_mostly_unjudged

Tests = Sequence[tuple[str, Callable[[Mismatches], str | None]]]

# In each table the most specific comes first, and the first that holds ends it.
OF_WRONG_SIZE: Sequence[tuple[str, Callable[[Evidence], str | None]]] = (
    ("dtype", layouts.dtype),
    ("transposed", layouts.transposed),
    ("layout", layouts.layout),
    ("padded", layouts.padded),
)
# What the dump shows by itself. An edit of the formula may then say how it came about.
PATTERNS: Tests = (
    ("saturated", wrong_values.saturated),
    ("unwritten", wrong_values.unwritten),
    *OF_WRONG_SIZE,
    ("shifted", misplaced.shifted),
    ("nonfinite", wrong_values.nonfinite),
    ("permuted", misplaced.permuted),
    ("scaled", affine.scaled),
    ("offset", affine.offset),
    ("rounding", numerics.rounding),
    ("scaled", affine.slightly_scaled),
)
PATTERNS_OF_SMALL_ERRORS: Tests = (
    ("rounding", numerics.rounding),
    ("scaled", affine.slightly_scaled),
    ("offset", affine.slightly_offset),
)
# Where ties leave a choice of indices, the golden's own choice proves little.
PATTERNS_OF_INDICES: Tests = (
    ("unwritten", wrong_values.unwritten),
    ("offset", affine.offset),
    ("indices", wrong_values.impossible_indices),
)
_REGION: Tests = (("region", wrong_values.region),)
LAST_RESORTS: Tests = (("step", wrong_values.copied), ("precision", numerics.precision), *_REGION)

_OF_THE_FILE = ("dtype", "layout", "padded")  # No step of a formula does these.
_MOVED = ("transposed", "shifted", "permuted")  # Only a usual edit adds to these, so no other is worth a verdict.
_LAWS = (*_MOVED, "scaled", "offset")  # These say all that happened, though not where.
_WITHOUT_A_CAUSE = ("region", "range", "precision")  # The last goes only by the size of the errors here.
_NEARLY_ALL = 0.9
CUT_SHORT_NOTE = "the search for a wrong step stopped at its budget; a smaller case, or stages, would let it finish"


def _first(tests: Tests, failure: Mismatches) -> list[Finding]:
    return next(([Finding(kind, text)] for kind, test in tests if (text := test(failure))), [])


def _adds_to(pattern: Finding, cause: Cause) -> bool:
    """Says whether an edit tells more than a pattern. Many edits give a mere factor or shift, as a wrong store does."""
    edit = cause.edit
    if pattern.kind == "rounding":
        return edit.kind == "rounding" or (edit.kind == "precision" and not cause.is_partial)
    if pattern.kind not in (*_LAWS, "unwritten"):
        return True
    is_telling = bool(edit.place) or (edit.odds is Odds.UNUSUAL and not cause.rivals)
    return not cause.is_partial and (edit.odds is Odds.USUAL or (pattern.kind in ("scaled", "offset") and is_telling))


def _says_little(failure: Mismatches, kind: str) -> bool:
    """Says whether a dump is nearly all NaN or one constant. Any edit can give that, so it confirms only a few."""
    survey = failure.survey
    if kind == "nonfinite":
        return survey.nonfinite > _NEARLY_ALL * survey.count and not failure.has_finite_clues
    return kind == "unwritten" or (kind == "saturated" and survey.count > _NEARLY_ALL * survey.size)


def _with_setting(cause: Cause | None, setting: Cause | None) -> Cause | None:
    """Chooses between an edit and a parameter, or joins them. One says what the kernel does, and one how to agree."""
    if setting is None or (cause and cause.edit.kind == "precision"):  # That has its own advice.
        return cause
    if cause is None or cause.is_partial or (cause.edit.kind == "step" and cause.edit.odds is not Odds.USUAL):
        return setting
    return replace(cause, edit=replace(cause.edit, words=f"{cause.edit.words}; or equally, if {setting.edit.words}"))


def _by_the_formula(
    failure: Mismatches, formula: Formula, pattern: list[Finding], notes: list[str]
) -> tuple[list[Finding], Edit | None]:
    """Searches the formula for a cause, and gives the findings that it makes with the pattern, and its edit."""
    kind = pattern[0].kind if pattern else ""
    cause, is_cut_short, says_little = None, False, _says_little(failure, kind)
    if not (kind == "nonfinite" and failure.poisoned_inputs):  # The pattern has the cause of that.
        rounds = [OF_CONSTANT_RESULTS] if says_little else ROUNDS
        cause, is_cut_short = search(failure, formula, rounds, must_be_usual=kind in _MOVED)
    if not says_little:
        cause = _with_setting(cause, search_settings(failure, formula))
    cause = cause if cause and all(_adds_to(each, cause) for each in pattern) else None
    is_said = kind in (*_LAWS, "rounding") or (kind == "unwritten" and failure.is_one_value)
    shared = None if is_said else input_ranges.shared_inputs(failure, formula)
    of_values = [Finding("range", shared)] if shared else []
    if cause is None:
        if is_cut_short and not pattern:
            notes.append(CUT_SHORT_NOTE)
        if of_values and kind in ("", "unwritten"):  # The kernel may well have computed that constant.
            pattern = _first(_REGION, failure) if failure.region else []
        return of_values + pattern, None
    if kind in ("scaled", "offset"):
        return with_law(failure, cause, pattern[0]), cause.edit
    is_kept = kind in ("nonfinite", "indices", *_LAWS)
    return [described(failure, cause), *of_values, *(pattern if is_kept else [])], cause.edit


def _with_location(findings: list[Finding], location: Location | None) -> list[Finding]:
    """Adds a location. It refutes a loss of precision, or else says where that happened."""
    if location is None:
        return findings
    others = [each for each in findings if each.kind != "precision"]
    return [location.finding, *others] if location.is_smooth or others == findings else [*findings, location.finding]


def explain(
    judged: Judged,
    formula: Formula | None,
    crew: Crew,
    right_ones: Sequence[tuple[View, TensorSpec]] = (),
    share: float = 1,
) -> Edit | None:
    """Gives the result its findings. Returns the edit that explains it, if one does."""
    result, evidence = judged.result, (judged.dump, judged.target, judged.subject, judged.criterion, crew)
    if judged.actual is None:
        sized = Evidence(*evidence)
        found = next(([Finding(kind, text)] for kind, test in OF_WRONG_SIZE if (text := test(sized))), [])
        result.findings = [*found, Finding("size", layouts.size(sized))]
        return None
    survey = surveyed(judged, crew)
    failure = Mismatches(*evidence, judged.actual, survey, formula, right_ones, share)
    if judged.criterion.standard != "auto" and (not survey.count or failure.fits(judged.actual)):
        if survey.count:  # That is rounding noise, which every other hypothesis would "explain" as well.
            result.notes.append("auto would pass every element of this dump: its errors are within rounding noise")
            result.findings = _first([("rounding", numerics.rounding)], failure)
        return None
    if is_mostly_unjudged(judged.target):  # Any hypothesis would hold there.
        result.findings = _first([("nonfinite", wrong_values.nonfinite), *_REGION], failure)
        return None
    are_indices = judged.subject.basis == "ranks"
    of_values = PATTERNS if survey.count else PATTERNS_OF_SMALL_ERRORS
    pattern = _first(PATTERNS_OF_INDICES if are_indices else of_values, failure)
    result.findings, edit = pattern, None
    if formula and not any(each.kind in _OF_THE_FILE for each in pattern):
        result.findings, edit = _by_the_formula(failure, formula, pattern, result.notes)
    result.findings = result.findings or _first(_REGION if are_indices else LAST_RESORTS, failure)
    if formula and not (edit or are_indices) and all(each.kind in _WITHOUT_A_CAUSE for each in result.findings):
        result.findings = _with_location(result.findings, located(failure, formula))
    if are_indices and survey.count < survey.size and all(each.kind != "indices" for each in result.findings):
        result.findings += _first(PATTERNS_OF_INDICES[-1:], failure)
    if survey.nonfinite and result.findings[0].kind == "unwritten":
        result.findings.append(Finding("nonfinite", wrong_values.nonfinite(failure) or ""))
    return edit


def surveyed(judged: Judged, crew: Crew) -> Survey:
    """Gives the result its error map, its histogram and the smallest setting that would pass."""
    assert judged.actual and judged.tally
    result, tally = judged.result, judged.tally
    survey = Survey(judged.target.against(judged.actual), judged.criterion, crew)
    result.histogram = survey.histogram()
    result.smallest_passing = {} if tally.fatal else survey.smallest_passing(tally.totals(survey.size))
    result.error_map = survey.error_map() if survey.count else None
    return survey
