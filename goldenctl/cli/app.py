"""Builds the application, and reads the options that stand before a command."""

import io
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

import goldenctl
from goldenctl.cli import check, folders, hunt, record, show
from goldenctl.cli.arguments import normalised, report_files
from goldenctl.report.files import void_earlier
from goldenctl.support.parallel import ONE_BLAS_THREAD

# Plain help: with rich it takes twice as long to appear, and it would read [default] as markup.
app = typer.Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
COMMANDS: dict[str, Callable[..., None]] = {
    "gen": folders.gen,
    "record": record.record,
    "check": check.check,
    "hunt": hunt.hunt,
    "list": folders.list_cases,
    "show": show.show,
    "clean": folders.clean,
}


@app.callback(invoke_without_command=True)
def options(
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
    cmake_dir: Annotated[bool, typer.Option("--cmake-dir", help="Print the folder of the CMake module.")] = False,
    debug: Annotated[bool, typer.Option("--debug", help="Show tracebacks. May stand anywhere.")] = False,
) -> None:
    """Reproducible golden data, and derived verdicts, for kernel tests.

    \b
    Example:
      goldenctl gen 'MatmulOnBoardTest.*'
      goldenctl check out/ golden/
    """
    if version or cmake_dir:
        print(f"goldenctl {goldenctl.__version__}" if version else Path(goldenctl.__file__).with_name("cmake"))
        raise typer.Exit


def run(arguments: list[str], debug: bool, command: list[str]) -> None:
    """Prepares the process, and runs one command. `command` is the user's own, which hunt runs."""
    if not {"-h", "--help"}.intersection(arguments):  # Before the parser, which may refuse the rest.
        void_earlier(report_files(arguments))
    environment = dict(os.environ)
    os.environ.update(ONE_BLAS_THREAD)  # before NumPy loads, which then also starts sooner
    for name in ("stdin", "stdout", "stderr"):
        if (stream := getattr(sys, name)) is None:  # closed by the caller
            setattr(sys, name, Path(os.devnull).open("r+"))  # noqa: SIM115
        elif name != "stdin" and isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    asked = [name for name in arguments[:1] if name in COMMANDS]
    for name in asked or COMMANDS:  # Each takes typer a while to read.
        app.command(name)(COMMANDS[name])
    for_commands = {"debug": debug, "command": command, "environment": environment}
    app(normalised(arguments), prog_name="goldenctl", obj=for_commands)
