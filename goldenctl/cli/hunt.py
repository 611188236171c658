"""Defines the hunt command. It imports the library when it runs, so that help stays quick."""

import signal
import sys
from typing import Annotated

from typer import Context, Exit, Option

from goldenctl.cli import INTERRUPTED, collect_garbage_again
from goldenctl.cli import arguments as given
from goldenctl.cli.console import progress_bar, screen_of, tell, write
from goldenctl.errors import GoldenctlError


def hunt(
    context: Context,
    patterns: given.Patterns = None,
    catalog: given.Catalog = None,
    shapes: Annotated[
        bool, Option("--shapes", help="Try other sizes too. The kernel must read them from config.json.")
    ] = False,
    trials: Annotated[
        int | None, Option("--trials", min=1, metavar="N", help="For each case [default: 50, or 100 with --shapes]")
    ] = None,
    megabytes: Annotated[
        int | None,
        Option("--megabytes", min=0, metavar="N", help="For the tensors of the large trial of --shapes [default: 160]"),
    ] = None,
    seed: given.Seed = None,
    timeout: Annotated[
        float | None,
        Option("--timeout", metavar="SECONDS", help="For one run [default: 60, then 20 times the slowest run]"),
    ] = None,
    exclude: given.Exclude = None,
    as_json: given.Json = False,
) -> None:
    """Run the command after -- on harsh inputs, and shrink the first case that fails.

    The command reads $GOLDENCTL_GOLDEN/$GOLDENCTL_CASE and writes its dumps to $GOLDENCTL_OUT/$GOLDENCTL_CASE. Both
    are temporary folders. The exit status is that of check.

    \b
    Example:
      goldenctl hunt 'Norm.rms' --shapes -- ./build/kernel_tests
    """
    from goldenctl.api.hunting import hunt_command, settings_of
    from goldenctl.cases.generate.workload import Request
    from goldenctl.report import hunts

    collect_garbage_again()
    if not (words := context.obj["command"]):
        raise GoldenctlError("hunt needs the kernel's command after --, as in: goldenctl hunt Suite.case -- ./my_test")
    for stop in (signal.SIGTERM, signal.SIGHUP):  # The command has a session of its own, and must end with us.
        signal.signal(stop, signal.default_int_handler)
    request = Request(patterns or None, exclude or (), catalog)
    settings = settings_of(trials, seed, shapes, timeout, megabytes)
    with progress_bar("hunting") as progress:
        results = hunt_command(request, words, context.obj["environment"], settings, progress)
    write(hunts.render_json(results) if as_json else hunts.render(results, screen_of(sys.stdout)))
    for each in results:
        if each.status == "error" and (as_json or not sys.stdout.isatty()):
            tell(f"{each.name}: {each.message}", "error")
    raise Exit(INTERRUPTED if results[-1].is_interrupted else hunts.exit_status(results))
