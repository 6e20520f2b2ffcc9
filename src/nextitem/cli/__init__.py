"""The command line: arguments in, text out. Commands import their work on demand, so that `--help` is quick."""

import sys


def main() -> None:
    from nextitem.cli.app import app
    from nextitem.core.errors import NextItemError

    try:
        app(prog_name="nextitem")
    except NextItemError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
