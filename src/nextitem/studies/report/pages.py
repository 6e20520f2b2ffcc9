"""The page of `compare`, and that of `reproduce`."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from nextitem.studies import tables
from nextitem.studies.document import Picture, Section, Table, file_name
from nextitem.studies.examples import Example
from nextitem.studies.figures import draw, styled
from nextitem.studies.jobs import Runs
from nextitem.studies.leaderboard import Comparison, quoted
from nextitem.studies.report.sections import Standings
from nextitem.studies.results import Results
from nextitem.studies.study import Study

_PARTS = ("train", "validation", "test")
_DOUBT = ", though its lead could be chance"
_RULES = {
    "keep_reloads": ("Reloads are targets.", "A reload is never a target."),
    "exclude_seen": ("No item of the session is recommended.", ""),
    "later_history": ("A user's earlier test sessions are in their history.", ""),
}


class Page(NamedTuple):
    title: str
    headline: str
    answer: Sequence[str]
    cautions: Sequence[str]
    sections: Sequence[Section]


@styled()
def comparison_page(comparison: Comparison, runs: Runs, examples: Sequence[Example]) -> Page:
    standings, results = Standings(comparison, runs), comparison.results
    (data,) = results.data.values()
    best = next(iter(standings.ranked))
    headline = f"Use {quoted(best)}" + _DOUBT * bool(comparison.rivals)
    sections = [
        _data({"": data}, [*data.get("notes", []), *standings.oddities()]),
        *_details(standings),
        _examples(examples),
        _repeating(results, {"": data}, [standings.settings()]),
    ]
    cautions = [*data["warnings"], *(f"{name} failed: {error}" for name, error in comparison.failed.items())]
    headline = headline if len(standings.ranked) > 1 else f"Only {best} was scored"
    return Page("Model comparison", headline, [" ".join(standings.answer())], cautions, sections)


@styled()
def study_page(
    study: Study, results: Results, runs: Runs, comparisons: Mapping[str, Comparison], examples: Sequence[Example]
) -> Page:
    """`comparisons` go by data. Those of the first part that has any are shown in detail."""
    every = {
        data: Standings(comparison, runs, f"{file_name(data)}_", most_spaces=4)
        for data, comparison in comparisons.items()
    }
    first = next((part.data for part in study.parts.values() if part.rows and every.keys() & part.data), [])
    detailed = {study.data[data].label: every[data] for data in first if data in every}
    described = {each.label: results.data[data] for data, each in study.data.items() if data in results.data}
    oddities = [f"{label}: {oddity}" for label, standings in detailed.items() for oddity in standings.oddities()]
    sections = [_data(described, oddities), Section("How to read the tables", tables.legend(study), [""])]
    for name, part in study.parts.items():
        section, svg = tables.part_section(study, name, results), draw(study, part, results)
        sections.append(section._replace(blocks=[Picture(name, "", svg, True), *section.blocks]) if svg else section)
    for label, standings in detailed.items():
        sections += [section._replace(title=f"{label}: {section.title}") for section in _details(standings)]
    settings = [standings.settings()._replace(caption=label) for label, standings in detailed.items()]
    sections += [_examples(examples), _repeating(results, described, settings)]

    answer = [" ".join([f"{study.data[data].label}:", *standings.answer()]) for data, standings in every.items()]
    cautions = [tables.SMOKE_RUN] * ("-quick" in results.study) + tables.warnings(results)
    if unfinished := sum(run.metrics is None for entry in results.entries for run in entry.runs):
        cautions.append(f"{unfinished:,} planned runs failed or have not been run.")
    return Page(study.title, _winner(comparisons.values()), answer, cautions, sections)


def _winner(comparisons: Collection[Comparison]) -> str:
    winners = {next(iter(comparison.ranked)) for comparison in comparisons}
    if len(winners) != 1:
        return "No model leads everywhere" if winners else "No run has finished"
    return f"{quoted(winners.pop())} comes first" + _DOUBT * any(comparison.rivals for comparison in comparisons)


def _details(standings: Standings) -> list[Section]:
    parts = (standings.leaderboard, standings.quality, standings.spread, standings.learning, standings.item_space)
    return [part() for part in parts]


def _data(described: Mapping[str, dict[str, Any]], notes: Iterable[str]) -> Section:
    sizes: dict[str, dict[str, Any]] = {}
    for label, data in described.items():
        split, fold = data["splits"][0], f"fold 1 of {len(data['splits'])}" * (len(data["splits"]) > 1)
        for part in filter(split.__contains__, _PARTS):
            sizes[", ".join(filter(None, (label, fold, part)))] = split[part] | data.get("periods", {}).get(part, {})
    names = list(dict.fromkeys(name for facts in sizes.values() for name in facts))
    rows = [[label, *(_cell(facts.get(name, "")) for name in names)] for label, facts in sizes.items()]
    rules = dict.fromkeys(
        words[not split.get(rule)]
        for data in described.values()
        for split in data["splits"]
        for rule, words in _RULES.items()
    )
    text = "A case is the start of a test session with the item that came next. Test sessions never choose a setting."
    return Section(
        "The data", " ".join(filter(None, [text, *rules])), [Table("split", "", ["", *names], rows), [*notes]]
    )


def _cell(value: float | str) -> str:
    return value if isinstance(value, str) else f"{value:,}"


def _examples(examples: Sequence[Example]) -> Section:
    text = "Real test sessions, drawn at random, with each model's first five items. A tick marks what came next."
    return Section("Sample sessions", text, examples)


def _repeating(results: Results, described: Mapping[str, dict[str, Any]], settings: Sequence[Table]) -> Section:
    versions = {version for entry in results.entries if entry.summary for version in entry.summary.versions}
    libraries = dict.fromkeys(
        library for each in sorted(versions, key=lambda each: (-len(each), each)) for library in each.split(", ")
    )
    facts = [
        *_sources(described),
        f"Versions: {', '.join(libraries)}." * bool(libraries),
        tables.machines(results.entries),
    ]
    text = "The checksum covers the sessions, the split and the rules. results.json has every run's figures."
    return Section("To repeat this", text, [list(filter(None, facts)), *settings])


def _sources(described: Mapping[str, dict[str, Any]]) -> Iterator[str]:
    for label, data in described.items():
        yield f"Checksum of {label or 'the data'}: {', '.join(split['checksum'] for split in data['splits'])}."
        if options := data.get("options"):
            yield f"Read with {' '.join(f'{name}={value}' for name, value in options.items() if value)}."
