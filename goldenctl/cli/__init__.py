"""Is the command line, which parses arguments, calls the library, and turns errors into messages."""

import gc
import sys

INTERRUPTED = 130  # the exit status that shells give for Ctrl-C


def collect_garbage_again() -> None:
    """Turns the collector on after a command's imports. What they made is never looked at again."""
    gc.freeze()
    gc.enable()


def _ours_and_the_users(words: list[str]) -> tuple[list[str], list[str]]:
    """Parts our own arguments from a hunt's command, or from those of a script that is recorded."""
    name = next((word for word in words if word != "--debug"), None)
    if name == "hunt" and "--" in words:
        return words[: words.index("--")], words[words.index("--") + 1 :]
    for place in range(words.index(name) + 1, len(words)) if name == "record" else ():
        if not words[place].startswith("-") and words[place - 1] not in ("-j", "--jobs"):
            return words[: place + 1], words[place + 1 :]
    return words, []


def main() -> None:
    """Runs the command line, and turns any error into a message. Everything slow is imported inside that boundary."""
    arguments, command = _ours_and_the_users(sys.argv[1:])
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
