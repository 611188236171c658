"""Defines the check command."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from goldenctl.cli import arguments as given
from goldenctl.cli import collect_garbage_again
from goldenctl.cli.console import progress_bar, screen_of, tell, write
from goldenctl.errors import GoldenctlError, explain
from goldenctl.report import files as reports
from goldenctl.verdict.results import Report

_MOST_ERRORS_TOLD = 10
_STANDARDS = "auto (default), exact, ulp, allclose, pypto, mixed, mixed-ttk, mere, cosine or cross-check."


def _printed_views(files: dict[str, Path], as_json: bool) -> list[str]:
    """Gives the reports that go to standard output, in place of the text for people."""
    printed = [view for view, path in files.items() if path == reports.STDOUT]
    if not as_json:
        return printed
    if printed not in ([], ["as_json"]):
        raise GoldenctlError("two reports would go to standard output")
    return ["as_json"]


def _tell_errors(report: Report) -> None:
    if report.error:
        tell(report.error, "error")
        return
    errors = [(case, output) for case in report.cases for output in case.outputs if output.status == "error"]
    for case, output in errors[:_MOST_ERRORS_TOLD]:
        tell(f"{case.name}: {output.message}", "error")


def check(
    out: Annotated[Path, Argument(metavar="OUT", help="The dumps: a root, one case's folder, or a file.")],
    golden: Annotated[
        Path | None, Argument(metavar="[GOLDEN]", help="The goldens, likewise. Without it, they lie beside the dumps.")
    ] = None,
    patterns: given.Patterns = None,
    only_present: Annotated[bool, Option("--only-present", help="Leave out cases with no folder in OUT.")] = False,
    standard: Annotated[str | None, Option("--standard", metavar="NAME", help=_STANDARDS)] = None,
    rtol: Annotated[float | None, Option("--rtol", metavar="X", help="For allclose.")] = None,
    atol: Annotated[float | None, Option("--atol", metavar="X", help="For allclose, or on top of auto.")] = None,
    max_bad: Annotated[
        float | None,
        Option("--max-bad", metavar="X", help="For allclose, or on top of auto: a share below 1, or a count."),
    ] = None,
    ulp: Annotated[int | None, Option("--ulp", metavar="N", help="For ulp.")] = None,
    eps: Annotated[float | None, Option("--eps", metavar="X", help="For pypto.")] = None,
    baseline: Annotated[
        Path | None, Option("--baseline", metavar="DIR", help="For cross-check: a third party's dumps, as in OUT.")
    ] = None,
    level: Annotated[str | None, Option("--level", metavar="L0|L1|L2", help="For cross-check [default: L1]")] = None,
    dumps: Annotated[
        list[str] | None,
        Option("--map", metavar="TENSOR=FILE", help="The dump of an output, in the case's OUT folder."),
    ] = None,
    outputs: Annotated[
        list[str] | None, Option("--outputs", metavar="NAMES", help="Which of a script's files are outputs.")
    ] = None,
    ignore: Annotated[
        list[str] | None, Option("--ignore", metavar="NAMES", help="Files in GOLDEN that are not outputs.")
    ] = None,
    dtype: given.Dtypes = None,
    shape: given.ShapeText = None,
    as_json: given.Json = False,
    json_file: Annotated[
        Path | None, Option("--json-file", metavar="FILE", help="Write the JSON report; - is stdout.")
    ] = None,
    junit: Annotated[Path | None, Option("--junit", metavar="FILE", help="Write a JUnit report.")] = None,
    html: Annotated[Path | None, Option("--html", metavar="FILE", help="Write an HTML report.")] = None,
    csv: Annotated[
        Path | None, Option("--csv", metavar="FILE", help="Write a table with MERE, MARE, RMSE and the cosine.")
    ] = None,
    exclude: given.Exclude = None,
    cases: given.Cases = None,
    cases_from: given.CasesFrom = None,
    shard: given.Shard = None,
    allow_unknown: given.AllowUnknown = False,
    jobs: given.Jobs = None,
    verbose: Annotated[bool, Option("-v", "--verbose", help="Show every case and every failure.")] = False,
) -> None:
    """Judge dumps against goldens, and say why any fails.

    Exit status: 0, all passed; 1, a dump is wrong or missing; 2, something could not be judged.

    \b
    Example:
      goldenctl check out/ golden/ 'MatmulOnBoardTest.*' --html report.html
      goldenctl check c.bin c_golden.bin --dtype fp16 --shape 32x64
      goldenctl check npu/ golden/ --standard cross-check --baseline gpu/ --csv acceptance.csv
    """
    from goldenctl.api.checking import check as check_dumps
    from goldenctl.report import terminal

    collect_garbage_again()
    asked = {"as_json": json_file, "junit": junit, "html": html, "as_csv": csv}
    files = {view: path for view, path in asked.items() if path}
    printed = _printed_views(files, as_json)
    read = [out, golden or out, *(out / text.partition("=")[2] for text in dumps or ())]
    if cases_from:
        read.append(Path(cases_from))
    if baseline:
        read.append(baseline)
    for moved in reports.make_way(files, read):
        tell(moved, "warning")
    try:
        with progress_bar("checking") as progress:
            report = check_dumps(
                out,
                golden,
                given.selection(patterns, cases, cases_from),
                exclude=exclude,
                shard=shard,
                only_present=only_present,
                allow_unknown=allow_unknown,
                dumps=given.assignments("--map", dumps),
                outputs=outputs,
                ignore=ignore,
                dtype=given.assignments("--dtype", dtype, bare=True),
                shape=given.parse_shape(shape),
                jobs=jobs,
                progress=progress,
                standard=standard,
                rtol=rtol,
                atol=atol,
                max_bad=max_bad,
                ulp=ulp,
                eps=eps,
                level=level,
                baseline=baseline,
                figures=csv is not None,
            )
    except Exception as error:
        report = Report([], error=explain(error))
        reports.save(report, files)
        for view in printed:
            write(reports.render(view, report))
        raise
    for view in printed:
        write(reports.render(view, report))
    if report.cases and not printed:
        write(terminal.render(report, screen_of(sys.stdout), verbose))
    if printed or not sys.stdout.isatty() or report.error:
        _tell_errors(report)
    reports.save(report, files)
    raise Exit(report.exit_status)
