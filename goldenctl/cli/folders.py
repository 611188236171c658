"""Defines gen, list and clean. Each imports the library when it runs, so that help stays quick."""

import sys
import time
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Context, Exit, Option

from goldenctl.cli import arguments as given
from goldenctl.cli import collect_garbage_again
from goldenctl.cli.console import progress_bar, screen_of, tell, write
from goldenctl.report.text import counted

if TYPE_CHECKING:
    from goldenctl.cases.generate.workload import Workload

_EXIT_STATUSES = {"built": 0, "fresh": 0, "failed": 1, "refused": 2}


def _say_sources(work: "Workload", quiet: bool = False) -> None:
    if not quiet:
        tell(f"using {' and '.join(work.sources)}")
        if work.unknown:
            tell(f"skipped {counted(len(work.unknown), 'pattern')} with no golden, such as {work.unknown[0]}")
    for warning in work.warnings:
        tell(warning, "warning")


def gen(
    context: Context,
    patterns: given.Patterns = None,
    output: given.Output = Path("golden"),
    catalog: given.Catalog = None,
    seed: given.Seed = None,
    regime: given.Regime = None,
    jobs: given.Jobs = None,
    force: Annotated[bool, Option("--force", "--clean", help="Rebuild the selected cases, fresh or not.")] = False,
    exclude: given.Exclude = None,
    cases: given.Cases = None,
    cases_from: given.CasesFrom = None,
    shard: given.Shard = None,
    scripts: given.Scripts = None,
    allow_unknown: given.AllowUnknown = False,
    quiet: Annotated[bool, Option("-q", "--quiet", help="Print only warnings and errors.")] = False,
) -> None:
    """Write each case's inputs, golden outputs and config.json.

    \b
    Example:
      goldenctl gen 'MatmulOnBoardTest.*' --exclude '*int8*' -o golden
    """
    from goldenctl.api.folders import run_gen
    from goldenctl.cases.generate.workload import Request
    from goldenctl.report.listings import made_lines

    collect_garbage_again()
    wanted = given.selection(patterns, cases, cases_from)
    request = Request(wanted, exclude or (), catalog, scripts or (), seed, shard, allow_unknown, regime)
    started = time.perf_counter()
    with progress_bar("generating", quiet) as progress:
        announce = partial(_say_sources, quiet=quiet)
        results = run_gen(request, output, jobs, force, context.obj["debug"], progress, announce, owns_process=True)
    for made in results:
        for warning in made.warnings:
            tell(f"{made.name}: {warning}", "warning")
        if made.error:
            tell(f"{made.name}: {made.error}" + "".join(f"\n    {line}" for line in made.output.splitlines()), "error")
    if not quiet:
        write(made_lines(results, str(output), time.perf_counter() - started, screen_of(sys.stdout)))
    raise Exit(max((_EXIT_STATUSES[made.status] for made in results), default=0))


def list_cases(
    patterns: given.Patterns = None,
    output: given.Output = Path("golden"),
    catalog: given.Catalog = None,
    seed: given.Seed = None,
    regime: given.Regime = None,
    as_json: given.Json = False,
    ops: Annotated[bool, Option("--ops", help="Describe the operators instead.")] = False,
    exclude: given.Exclude = None,
    cases: given.Cases = None,
    cases_from: given.CasesFrom = None,
    shard: given.Shard = None,
    scripts: given.Scripts = None,
    allow_unknown: given.AllowUnknown = False,
) -> None:
    """Show each case's state, size, shapes and dtypes.

    \b
    Example:
      goldenctl list 'TestGenAtten.*'
      goldenctl list --ops '*norm'
    """
    from goldenctl.api.folders import list_operators, run_list
    from goldenctl.cases.generate.workload import Request
    from goldenctl.report import listings
    from goldenctl.report.as_json import dumps

    collect_garbage_again()
    wanted, screen = given.selection(patterns, cases, cases_from), screen_of(sys.stdout)
    if ops:
        operators = list_operators(wanted, catalog)
        if as_json:
            write(dumps([*map(listings.operator_data, operators)]))
        else:
            write(listings.operator_lines(operators, screen))
        return
    request = Request(wanted, exclude or (), catalog, scripts or (), seed, shard, allow_unknown, regime)
    work, listed = run_list(request, output)
    _say_sources(work)
    for error in [*(each.error for each in work.broken), *(job.error for job in work.jobs)]:
        if error:
            tell(error, "warning")
    write(dumps([*map(listings.listed_data, listed)]) if as_json else listings.listed_lines(listed, screen))


def clean(
    patterns: given.Patterns = None,
    output: given.Output = Path("golden"),
    exclude: given.Exclude = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Say what would go, and remove nothing.")] = False,
) -> None:
    """Remove the files that goldenctl wrote, and no others.

    \b
    Example:
      goldenctl clean 'MlpTest.*' --dry-run
    """
    from goldenctl.api.folders import clean as clean_folder
    from goldenctl.report.listings import cleaned_lines

    collect_garbage_again()
    results = clean_folder(patterns or None, output, exclude=exclude, dry_run=dry_run)
    errors = [f"{each.name}: {each.error}" for each in results if each.error]
    for warning in (warning for each in results for warning in each.warnings):
        tell(warning, "warning")
    for error in errors:
        tell(error, "error")
    write(cleaned_lines(results, dry_run, screen_of(sys.stdout)))
    raise Exit(2 if errors else 0)
