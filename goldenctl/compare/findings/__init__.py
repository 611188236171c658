"""Why a dump failed. Each finding is a hypothesis, stated only if it holds on the data."""

from collections.abc import Callable

from goldenctl.compare.findings import arrangement, numerics, overall, places, terms, values
from goldenctl.compare.findings.evidence import Evidence, Mismatches
from goldenctl.compare.results import Finding, OutputResult
from goldenctl.compare.scan import Tally
from goldenctl.compare.survey import Survey
from goldenctl.compare.target import Target
from goldenctl.parallel import Crew
from goldenctl.standards.rule import Rule, Subject
from goldenctl.tensors.npy import Contents
from goldenctl.tensors.views import View

# Most specific first. The first that holds explains the whole failure, and ends the search.
OF_WRONG_SIZE: dict[str, Callable[[Evidence], str | None]] = {
    "dtype": arrangement.dtype,
    "transposed": arrangement.transposed,
    "layout": arrangement.layout,
    "padded": arrangement.padded,
}
OF_WRONG_VALUES: dict[str, Callable[[Mismatches], str | None]] = {
    "unwritten": values.unwritten,
    **OF_WRONG_SIZE,
    "shifted": places.shifted,
    "nonfinite": values.nonfinite,
    "permuted": places.permuted,
    "scaled": values.scaled,
    "offset": values.offset,
    "terms": terms.terms,
    "rounding": numerics.rounding,
    "precision": numerics.precision,
    "region": values.region,
}
# Where only the test of the whole tensor failed.
OF_SMALL_ERRORS: dict[str, Callable[[Mismatches], str | None]] = {
    "rounding": numerics.rounding,
    "scaled": overall.scaled,
    "offset": overall.offset,
    "precision": numerics.precision,
}


def explain_failure(
    result: OutputResult,
    dump: Contents,
    actual: View | None,
    target: Target,
    subject: Subject,
    rule: Rule,
    tally: Tally | None,
    crew: Crew,
) -> None:
    """Adds findings, the error map and the smallest passing tolerance to `result`."""
    if actual is None or tally is None:
        evidence = Evidence(dump, target, subject, rule, crew)
        found = (Finding(kind, text) for kind, test in OF_WRONG_SIZE.items() if (text := test(evidence)))
        result.findings = [*filter(None, [next(found, None)]), Finding("size", arrangement.size(evidence))]
        return
    survey = Survey(target.against(actual), rule, crew)
    result.histogram = survey.histogram()
    result.smallest_passing = {} if tally.fatal else survey.smallest_passing(tally.totals(survey.size))
    if survey.count:
        result.error_map = survey.error_map()
    elif rule.standard != "auto":
        return
    mismatches = Mismatches(dump, target, subject, rule, crew, actual, survey)
    tests = [*OF_WRONG_VALUES.items(), ("scaled", overall.scaled)] if survey.count else [*OF_SMALL_ERRORS.items()]
    if subject.basis == "ranks":  # Where ties leave a choice of indices, the golden's own choice proves little.
        tests = [(kind, OF_WRONG_VALUES[kind]) for kind in ("unwritten", "offset", "region")]
    if rule.standard != "auto" and mismatches.fits(actual):
        # That is rounding noise, which every other hypothesis would "explain" as well.
        result.notes.append("auto would pass every element of this dump: its errors are within rounding noise")
        tests = [("rounding", numerics.rounding)]
    for kind, test in tests:
        if text := test(mismatches):
            result.findings.append(Finding(kind, text))
            break
    if survey.nonfinite and result.findings and result.findings[0].kind == "unwritten":
        result.findings.append(Finding("nonfinite", values.nonfinite(mismatches) or ""))
