"""The command line: parses arguments, calls the library, and turns errors into messages."""

import gc
import sys


def main() -> None:
    """The one error boundary. Everything slow to import is imported inside it."""
    arguments, command = sys.argv[1:], []
    if "hunt" in arguments[:2] and "--" in arguments:  # What follows is not ours to read.
        arguments, command = arguments[: arguments.index("--")], arguments[arguments.index("--") + 1 :]
    debug = "--debug" in arguments
    try:
        gc.disable()  # Imports make many objects and no garbage.
        from goldenctl.cli.app import run

        run([argument for argument in arguments if argument != "--debug"], debug, command)
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:
        if debug:
            raise
        from goldenctl.cli.console import complain

        complain(error)
        sys.exit(2)
    finally:
        gc.freeze()  # Nor is there any point in collecting them on the way out.
