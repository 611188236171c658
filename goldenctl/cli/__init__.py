"""Is the command line, which parses arguments, calls the library, and turns errors into messages."""

import gc
import sys

INTERRUPTED = 130  # the exit status that shells give for Ctrl-C
_OBJECTS_PER_COLLECTION = 50_000  # Few objects of ours are in cycles, so Python's 700 is far too eager.


def collect_garbage_again() -> None:
    """Turns the collector on after a command's imports. What they made is never looked at again."""
    gc.freeze()
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    gc.enable()


def main() -> None:
    """Runs the command line, and turns any error into a message. Everything slow is imported inside that boundary."""
    arguments, command = sys.argv[1:], []
    if "hunt" in arguments[:2] and "--" in arguments:  # What follows is not ours to read.
        dashes = arguments.index("--")
        arguments, command = arguments[:dashes], arguments[dashes + 1 :]
    debug = "--debug" in arguments
    try:
        gc.disable()  # Imports make many objects and no garbage.
        from goldenctl.cli.app import run

        run([argument for argument in arguments if argument != "--debug"], debug, command)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    except Exception as error:
        if debug:
            raise
        from goldenctl.cli.console import complain

        complain(error)
        sys.exit(2)
    finally:
        gc.freeze()  # Nor is there any point in collecting them on the way out.
