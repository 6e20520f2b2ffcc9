"""Times nextitem beside its peers, and saves each row's result as soon as it ends.

The peers are installed from PyPI into benchmarks/.peers on first use. The datasets come from the folder that
NEXTITEM_DATA names, or are downloaded. Nothing else should be running on the machine.
"""

import argparse
import sys
import tempfile
from fnmatch import fnmatch
from pathlib import Path

from benchmarks.bench import Bench
from benchmarks.processes import HOME, BenchmarkError
from benchmarks.rows import all_rows


def main() -> int:
    rows = all_rows()
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__, epilog=f"Rows: {', '.join(rows)}.")
    parser.add_argument("--only", nargs="+", default=["*"], metavar="ROW", help="names, or patterns such as 'steps-*'")
    parser.add_argument("--out", type=Path, default=HOME / "results", metavar="DIR", help="default: benchmarks/results")
    options = parser.parse_args()
    for pattern in options.only:
        if not any(fnmatch(name, pattern) for name in rows):
            parser.error(f"no row is called {pattern!r}. --help lists them.")

    failed = False
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder))
        for name, measure in rows.items():
            if not any(fnmatch(name, pattern) for pattern in options.only):
                continue
            try:
                result = measure(bench)
            except BenchmarkError as error:
                print(f"{name} failed. {error}", file=sys.stderr)
                failed = True
                continue
            result.save(name, options.out)
            print(name, *result.targets, sep="\n    ", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
