"""A page as files."""

import base64
import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from nextitem.core.errors import NextItemError
from nextitem.core.files import atomic_path
from nextitem.core.tables import printable
from nextitem.evaluation.metrics import METRICS
from nextitem.studies.document import Picture, Table
from nextitem.studies.examples import Example
from nextitem.studies.report.pages import Page
from nextitem.studies.results import Results

REPORT = "report.html"
_WRITTEN = re.compile(r'data-file="([\w/]+)"')


def write_report(page: Page, results: Results, folder: Path) -> None:
    """The page, `results.csv`, an SVG for each figure, and each table under `tables` as CSV, Markdown and LaTeX."""
    blocks = [block for section in page.sections for block in section.blocks]
    files = {"results.csv": _everything(results).to_csv()}
    files |= {f"{block.name}.svg": block.svg for block in blocks if isinstance(block, Picture)}
    found = [block for block in blocks if isinstance(block, Table)]
    if examples := [block for block in blocks if isinstance(block, Example)]:
        found.append(_examples(examples))
    for table in found:
        texts = {"csv": table.to_csv(), "md": table.to_markdown() + "\n", "tex": table.to_latex()}
        files |= {f"tables/{table.name}.{suffix}": text for suffix, text in texts.items()}
    try:
        (folder / "tables").mkdir(exist_ok=True)
        for stale in set(_written_before(folder)) - files.keys():  # above all, the sample sessions of an earlier call
            (folder / stale).unlink(missing_ok=True)
    except OSError as error:
        raise NextItemError(
            f"Cannot write to {error.filename}: {error.strerror}. Move it, and run this again."
        ) from None
    for name, text in {REPORT: _html(page), **files}.items():
        with atomic_path(folder / name) as temporary:
            temporary.write_text(text, "utf-8")


def _written_before(folder: Path) -> Iterator[str]:
    """Only the files that the earlier report names, and so none of the user's."""
    names = _WRITTEN.findall((folder / REPORT).read_text("utf-8", "replace")) if (folder / REPORT).is_file() else []
    for name in ("tables/examples", *names):
        if re.fullmatch(r"(tables/)?\w+", name):
            yield from (f"{name}.{suffix}" for suffix in (("csv", "md", "tex") if "/" in name else ("svg",)))


def _html(page: Page) -> str:
    environment = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    # As an image, a figure can neither run a script nor restyle the page.
    environment.filters["as_url"] = lambda svg: f"data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}"
    environment.filters["by_kind"] = lambda blocks: groupby(filter(None, blocks), lambda block: type(block).__name__)
    sections = [section for section in page.sections if section.blocks]
    return environment.get_template("page.html").render(page._replace(sections=sections)._asdict())


def _examples(examples: Sequence[Example]) -> Table:
    rows = [
        [str(number), " > ".join(example.session), example.target, label, str(rank), title]
        for number, example in enumerate(examples, 1)
        for label, items in example.answers.items()
        for rank, (title, _) in enumerate(items, 1)
    ]
    return Table("examples", "", ["example", "session", "next item", "model", "rank", "item"], rows, text_columns=6)


def _everything(results: Results) -> Table:
    """A row for each finished entry, with one number in each cell."""
    records = []
    for entry in results.entries:
        if summary := entry.summary:
            numbers = {"runs": len(summary.keys), "cases": summary.cases, "sessions": summary.sessions}
            for metric in METRICS:
                low, high = summary.intervals[metric]
                numbers |= {metric: summary.metrics[metric], f"{metric} low": low, f"{metric} high": high}  # type: ignore[dict-item]
            cells = {name: f"{value:.10g}" for name, value in (numbers | summary.measures).items()}
            records.append({"data": entry.data, "name": entry.name, "model": entry.model} | cells)
    header = list(dict.fromkeys(["data", "name", "model", *(name for record in records for name in record)]))
    return Table("results", "", header, [[record.get(name, "") for name in header] for record in records], 3)
