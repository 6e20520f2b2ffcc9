"""Which row of a study is best on each data, and whether its lead could be chance."""

from nextitem.studies.leaderboard import Comparison
from nextitem.studies.results import Difference, Entry, PairedTest, Results
from nextitem.studies.study import Study

WINNERS = "best against the rest"  # the family of these tests, which no part can be named


def list_winners(study: Study, results: Results) -> None:
    """Plans the tests of each data's best row against its other rows."""
    known = {(test.data, test.name, test.against): test for test in results.tests if test.family == WINNERS}
    results.tests = [test for test in results.tests if test.family != WINNERS]
    for data in study.data:
        best, *others = [entry.name for entry in _contenders(study, results, data).values()] or [""]
        results.tests += [
            known.get((data, best, other)) or PairedTest(family=WINNERS, data=data, name=best, against=other)
            for other in others
        ]


def comparisons(study: Study, results: Results) -> dict[str, Comparison]:
    """By data, with the rows under their labels. A row that cannot be tested against the best is left out."""
    found = {}
    for data in study.data:
        entries = _contenders(study, results, data)
        labels = {entry.name: label for label, entry in entries.items()}
        # The best row was picked on these very figures, so p is corrected for all pairs, by Bonferroni's method.
        pairs = len(entries) * (len(entries) - 1) / 2
        tests = [
            PairedTest(
                family=WINNERS,
                data=data,
                name=labels[test.name],
                against=labels[test.against],
                metrics={
                    metric: Difference(difference=each.difference, p=each.p, corrected=min(each.p * pairs, 1))
                    for metric, each in test.metrics.items()
                },
            )
            for test in results.tests
            if (test.family, test.data) == (WINNERS, data) and test.metrics
        ]
        if entries:
            shown = [tests[0].name, *(test.against for test in tests)] if tests else list(entries)[:1]
            renamed = [entries[label].model_copy(update={"name": label}) for label in shown]
            found[data] = Comparison(results.model_copy(update={"entries": renamed, "tests": tests}), _metric(study))
    return found


def _metric(study: Study) -> str:
    return study.chosen_by if study.chosen_by in study.metrics else study.metrics[-1]


def _contenders(study: Study, results: Results, data: str) -> dict[str, Entry]:
    """By label and best first, the rows of the first part that has results here, as far as they share their cases."""
    for part in study.parts.values():
        found = {
            line.label: (entry, entry.summary)
            for line in study.lines(part)
            if data in part.data and (entry := results.entry(data, line.name)) and entry.summary
        }
        if found:
            most = max(summary.cases for _, summary in found.values())
            ranked = sorted(found.items(), key=lambda pair: -pair[1][1].metrics[_metric(study)])
            return {label: entry for label, (entry, summary) in ranked if summary.cases == most}
    return {}
