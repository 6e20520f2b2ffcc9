"""Results as rows of text, and a study's page in Markdown."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from nextitem.studies import breakdowns
from nextitem.studies.document import Heading, Section, Table, escaped, file_name
from nextitem.studies.results import Difference, Entry, Results, Summary
from nextitem.studies.study import Line, Part, Study

_Tests = dict[tuple[str, str], dict[str, Difference]]
_INTERVAL_OF = "hr@20"
SMOKE_RUN = "This is a smoke run on a sliver of the data. Its figures mean nothing."
MEASURES = {
    "train_seconds": ("training, s", ",.1f"),
    "cpu_seconds": ("processor, s", ",.0f"),
    "latency_ms": ("latency, ms", ".2f"),
    "peak_memory_mb": ("memory, MB", ",.0f"),
    "gpu_memory_mb": ("GPU memory, MB", ",.0f"),
    "validation": ("validation NDCG@20", ".2f"),
    "epochs": ("epochs", ".3g"),
    "alignment": ("alignment", ".3f"),
    "uniformity": ("uniformity", ".3f"),
}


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
        "{device} (runs at once: {runs at once}; CPU threads for each: {threads})".format_map(machine)
        for entry in entries
        for machine in (entry.summary.machines if entry.summary else [])
    }
    return f"Measured on {'; '.join(sorted(found))}." if found else ""


def legend(study: Study) -> str:
    levels = ", ".join(f"{'*' * stars} p < {level:g}" for stars, level in enumerate(study.marks, 1))
    published = " The paper's are in brackets." if any(data.published for data in study.data.values()) else ""
    return (
        f"Figures are in per cent, on the test split.{published} Marks give the paired test by session, corrected by "
        f"Holm's method over a section's tests of one metric: {levels}, with ↓ where the row is the worse of the two. "
        "Intervals resample sessions."
    )


def warnings(results: Results) -> list[str]:
    return list(dict.fromkeys(warning for data in results.data.values() for warning in data["warnings"]))


def part_section(study: Study, name: str, results: Results) -> Section:
    part = study.parts[name]
    blocks = list(_statistics(study, name, results) if part.statistics else _tables(study, name, results))
    return Section(part.title, part.text.strip(), blocks or ["Not run."])


def study_markdown(study: Study, results: Results, parts: Sequence[str], figures: Sequence[str]) -> str:
    blocks = [
        f"# {study.title}",
        f"Results of `{results.study}`, as `nextitem reproduce` wrote them. " + legend(study).replace("*", r"\*"),
        *([f"**{SMOKE_RUN}**"] * ("-quick" in results.study)),
        *warnings(results),
    ]
    for name in parts:
        title, text, own = part_section(study, name, results)
        blocks += [f"## {title}", text, f"![{title}]({name}.svg)" * (name in figures), *map(_markdown, own)]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _markdown(block: Table | Heading | str) -> str:
    if isinstance(block, Heading):
        return f"### {escaped(block.text)}"
    return block.to_markdown() if isinstance(block, Table) else escaped(block)


def _statistics(study: Study, family: str, results: Results) -> Iterator[Table]:
    part, rows, names = study.parts[family], [], []
    for data in filter(results.data.__contains__, part.data):
        whole, published = results.data[data]["whole"], study.data[data].published_statistics
        names = list(whole)
        cells = [f"{whole[name]:,}" + (f" ({published[name]:,g})" if name in published else "") for name in names]
        rows.append([study.data[data].dataset, *cells])
    if rows:
        yield Table(family, "", ["", *names], rows)


def _tables(study: Study, family: str, results: Results) -> Iterator[Table | Heading | str]:
    part = study.parts[family]
    shown: list[Entry] = []
    lines = list(study.lines(part))
    for data in part.data:
        entries = {line.name: entry for line in lines if (entry := results.entry(data, line.name))}
        own = [entries[line.name] for line in lines if line.name in entries and line.row in part.rows]
        if not any(entry.summary or entry.error for entry in own):
            continue
        shown += entries.values()
        summaries = {line.label: found for line in lines if (found := results.summary(data, line.name))}
        yield Heading(
            f"{study.data[data].label}: {max((each.cases for each in summaries.values()), default=0):,} cases"
        )
        file = f"{family}_{file_name(data)}"
        if part.figure == "lengths":
            yield from (_by_length(file, study, summaries, metric) for metric in part.plotted if summaries)
            continue
        tests = {
            (test.name, test.against): test.metrics
            for test in results.tests
            if (test.family, test.data) == (family, data) and test.metrics
        }
        yield _scores(file, study, part, results, data, tests)
        if pairs := [pair for pair in part.tests if pair in tests]:
            yield _differences(file, study, {pair: tests[pair] for pair in pairs})
        yield from (f"{name} failed: {entry.error}" for name, entry in entries.items() if entry.error)
    if note := machines(shown):
        yield note


def _scores(file: str, study: Study, part: Part, results: Results, data: str, tests: _Tests) -> Table:
    header = ["", *map(study.metric_name, study.metrics), f"95% interval of {study.metric_name(_INTERVAL_OF)}"]
    against = dict(reversed(study.pairs(part)))
    rows = (
        _row(study, part, results, data, line, tests.get((line.name, against.get(line.name, "")), {}))
        for line in study.lines(part)
    )
    return Table(file, "", [*header, *(MEASURES[name][0] for name in part.columns)], list(filter(None, rows)))


def _differences(file: str, study: Study, tests: _Tests) -> Table:
    metrics, rows = study.metrics[-2:], []
    for pair, found in tests.items():
        cells = ((f"{100 * found[key].difference:+.2f}", p_value(found[key].corrected)) for key in metrics)
        rows.append([*(study.rows[row].label for row in pair), *chain(*cells)])
    header = chain(*((f"Δ {study.metric_name(metric)}", "p") for metric in metrics))
    return Table(f"{file}_tests", "", ["", "against", *header], rows, text_columns=2)


def _by_length(file: str, study: Study, summaries: dict[str, Summary], metric: str) -> Table:
    column = 1 + breakdowns.METRICS.index(metric)
    groups = {label: summary.by["session length"] for label, summary in summaries.items()}
    lengths = max((list(found) for found in groups.values()), key=len)
    rows = (
        [label, *(per_cent(found[length][column]) if length in found else "" for length in lengths)]
        for label, found in groups.items()
    )
    return Table(f"{file}_{file_name(metric)}", "", [f"{study.metric_name(metric)} at length", *lengths], list(rows))


def _row(study: Study, part: Part, results: Results, data: str, line: Line, marks: dict[str, Difference]) -> list[str]:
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
    spread = interval(summary, _INTERVAL_OF) if summary else ""
    return [line.label + state, *cells, spread, *measures(summary, part.columns)]


def _mark(found: Difference | None, levels: Sequence[float]) -> str:
    if found is None or not (stars := sum(found.corrected < level for level in levels)):
        return ""
    return "↓" * (found.difference < 0) + "*" * stars
