"""The record command."""

import gc
import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Exit

from goldenctl.cli import arguments as given
from goldenctl.cli.console import tell

_MOST_TOLD = 10


def record(
    context: Context,
    script: Annotated[Path, Argument(metavar="SCRIPT [ARG...]", help="What you would give to python.")],
    jobs: given.Jobs = None,
) -> None:
    """Run a plain script that writes goldens, and derive a verdict for each.

    The script writes its own files, once. Its exit status is the command's.

    \b
    Example:
      goldenctl record gen_data.py
      goldenctl check .
    """
    os.environ.clear()
    os.environ.update(context.obj["environment"])  # The script gets the threads that python would give it.
    gc.enable()
    from goldenctl.api.recording import record_script

    start = Path.cwd()
    status, goldens = record_script(script, context.obj["command"], jobs)
    if status:
        raise Exit(status)
    by_dtype = [each for each in goldens if each.no_formula]
    for each in by_dtype[:_MOST_TOLD]:
        tell(f"{os.path.relpath(each.path, start)} is judged by the dtype rule: {each.no_formula}", "warning")
    if goldens:
        tell(f"{len(goldens) - len(by_dtype):,} of {len(goldens):,} goldens have a derived verdict", "recorded")
    else:
        tell("the script wrote no golden: no file is named like one, or computed from another file", "warning")
