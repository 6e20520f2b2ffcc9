"""Results as rows of text, and as Markdown."""

import re
from collections.abc import Iterable, Iterator, Sequence

from nextitem.core.tables import printable
from nextitem.studies.results import Difference, Entry, Results, Summary
from nextitem.studies.study import Line, Part, Study

MEASURES = {
    "train_seconds": ("training, s", ",.1f"),
    "latency_ms": ("latency, ms", ".2f"),
    "peak_memory_mb": ("memory, MB", ",.0f"),
    "gpu_memory_mb": ("GPU memory, MB", ",.0f"),
    "validation": ("validation NDCG@20", ".2f"),
    "epochs": ("epochs", ".3g"),
    "alignment": ("alignment", ".3f"),
    "uniformity": ("uniformity", ".3f"),
}


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int = 1) -> str:
    """Cells stay text, whatever they hold."""
    rule = "|" + "---|" * text_columns + "---:|" * (len(header) - text_columns)
    first, *others = ("| " + " | ".join(map(escaped, row)) + " |" for row in (header, *rows))
    return "\n".join([first, rule, *others])


def escaped(text: str) -> str:
    return re.sub(r"[\\|*`<\[&]", r"\\\g<0>", printable(text))


def per_cent(fraction: float) -> str:
    return f"{100 * fraction:.2f}"


def interval(summary: Summary, metric: str) -> str:
    return " to ".join(map(per_cent, summary.intervals[metric]))


def measures(summary: Summary | None, names: Iterable[str]) -> list[str]:
    found = dict(summary.measures) if summary else {}
    if summary and summary.validation:
        found["validation"] = 100 * summary.validation["ndcg@20"]
    return [format(found[name], MEASURES[name][1]) if name in found else "" for name in names]


def p_value(p: float) -> str:
    return f"{p:.2f}" if p >= 0.095 else f"{p:.3f}" if p >= 0.001 else f"{p:.0e}" if p > 1e-99 else "below 1e-99"


def machines(entries: Iterable[Entry]) -> str:
    found = {
        "{device} ({threads} CPU threads a run, {runs at once} at once)".format_map(machine)
        for entry in entries
        for machine in (entry.summary.machines if entry.summary else [])
    }
    return f"Measured on {'; '.join(sorted(found))}." if found else ""


def study_page(study: Study, results: Results, parts: Sequence[str], figures: Sequence[str]) -> str:
    levels = ", ".join(f"{escaped('*' * stars)} p < {level:g}" for stars, level in enumerate(study.marks, 1))
    published = " The paper's are in brackets." if any(data.published for data in study.data.values()) else ""
    blocks = [
        f"# {study.title}",
        f"Results of `{results.study}`, as `nextitem reproduce` wrote them. Figures are in per cent, on the test "
        f"split.{published} Marks give the paired test by session, corrected by Holm's method over a section's tests "
        f"of one metric: {levels}, with ↓ where the row is the worse of the two. Intervals resample sessions.",
        *(["**This is a smoke run on a sliver of the data. Its figures mean nothing.**"] * ("-quick" in results.study)),
        *dict.fromkeys(warning for data in results.data.values() for warning in data["warnings"]),
    ]
    for name in parts:
        part = study.parts[name]
        tables = list(_statistics(study, part, results) if part.statistics else _tables(study, name, results))
        figure = f"![{part.title}]({name}.svg)" if name in figures else ""
        blocks += [f"## {part.title}", part.text.strip(), figure, *(tables or ["Not run."])]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _statistics(study: Study, part: Part, results: Results) -> Iterator[str]:
    rows, names = [], []
    for data in filter(results.data.__contains__, part.data):
        whole, published = results.data[data]["whole"], study.data[data].published_statistics
        names = list(whole)
        cells = [f"{whole[name]:,}" + (f" ({published[name]:,g})" if name in published else "") for name in names]
        rows.append([study.data[data].dataset, *cells])
    if rows:
        yield markdown_table(["", *names], rows)


def _tables(study: Study, family: str, results: Results) -> Iterator[str]:
    part, shown = study.parts[family], []
    lines = list(study.lines(part))
    labels = {line.name: line.label for line in lines}
    names = [study.metric_names.get(metric, metric.upper()) for metric in study.metrics]
    main = study.metrics.index("hr@20") if "hr@20" in study.metrics else 0
    header = ["", *names, f"95% interval of {names[main]}", *(MEASURES[name][0] for name in part.columns)]
    for data in part.data:
        entries = [entry for line in lines if (entry := results.entry(data, line.name))]
        if not any(entry.summary or entry.error for entry in entries):
            continue
        shown += entries
        tests = [test for test in results.tests if (test.family, test.data) == (family, data) and test.metrics]
        firsts = dict(reversed(study.pairs(part)))
        marks = {test.name: test.metrics for test in tests if firsts[test.name] == test.against}
        rows = [_row(study, part, results, data, line, marks.get(line.name, {}), main) for line in lines]
        cases = max((entry.summary.cases for entry in entries if entry.summary), default=0)
        yield f"### {study.data[data].label}: {cases:,} cases"
        yield markdown_table(header, filter(None, rows))
        if differences := [test for test in tests if test.name in labels] if part.tests else []:
            tested = [study.metrics[main], "mrr@20"] if "mrr@20" in study.metrics else [study.metrics[main]]
            yield markdown_table(
                [
                    "",
                    "against",
                    *(f"{names[study.metrics.index(metric)]} {what}" for metric in tested for what in "Δp"),
                ],
                [
                    [labels[test.name], study.rows[test.against].label]
                    + [cell for metric in tested for cell in _difference(test.metrics[metric])]
                    for test in differences
                ],
                text_columns=2,
            )
        yield from (f"{labels[entry.name]} failed: {escaped(entry.error)}" for entry in entries if entry.error)
    if note := machines(shown):
        yield note


def _difference(found: Difference) -> list[str]:
    return [f"{100 * found.difference:+.2f}", p_value(found.corrected)]


def _row(
    study: Study, part: Part, results: Results, data: str, line: Line, marks: dict[str, Difference], main: int
) -> list[str]:
    entry, summary = results.entry(data, line.name), results.summary(data, line.name)
    published = study.data[data].published.get(line.name)
    if not summary and not published and not (entry and entry.error):
        return []
    cells = []
    for place, metric in enumerate(study.metrics):
        ours = per_cent(summary.metrics[metric]) + _mark(marks.get(metric), study.marks) if summary else ""
        cells.append(f"{ours} ({published[place]:.2f})".strip() if published else ours)
    state = ""
    if entry and summary and len(entry.runs) > 1:
        done = len(summary.keys)
        state = f" ({done} runs)" if done == len(entry.runs) else f" ({done} of {len(entry.runs)} runs)"
    elif not summary and study.model(line.row):
        state = " (failed)" if entry and entry.error else " (not run)"
    spread = interval(summary, study.metrics[main]) if summary else ""
    return [line.label + state, *cells, spread, *measures(summary, part.columns)]


def _mark(found: Difference | None, levels: Sequence[float]) -> str:
    if found is None or not (stars := sum(found.corrected < level for level in levels)):
        return ""
    return "↓" * (found.difference < 0) + "*" * stars
