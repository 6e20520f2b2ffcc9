"""The command line: arguments in, text out. Commands import their work on demand, so that `--help` is quick."""

import atexit
import gc
import sys


def main() -> None:
    from nextitem.cli.app import app
    from nextitem.core.errors import NextItemError

    atexit.register(gc.freeze)  # Collecting torch's objects on the way out would take a third of a second.
    try:
        app(prog_name="nextitem")
    except NextItemError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
