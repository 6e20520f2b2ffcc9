"""A part's figure, as SVG."""

import io
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from nextitem.studies import breakdowns
from nextitem.studies.results import Results, Summary
from nextitem.studies.study import Line, Part, Study

# Text stays text and ids are fixed, so that a file is small and the same results give the same bytes.
_STYLE = {"svg.fonttype": "none", "svg.hashsalt": "nextitem", "font.size": 9, "text.parse_math": False}
_STYLE |= {"axes.spines.top": False, "axes.spines.right": False, "legend.frameon": False}
MARKERS = "osD^vP"
_NOTE_SIZE = np.array([0.1, 0.06])  # as shares of a panel's width and height


@dataclass(frozen=True)
class _Panel:
    axes: Axes
    study: Study
    part: Part
    found: list[tuple[Line, Summary]]
    metric: str

    @property
    def metric_name(self) -> str:
        return f"{self.study.metric_name(self.metric)}, %"

    def value(self, summary: Summary) -> float:
        return 100 * summary.metrics[self.metric]

    def colour(self, row: str) -> str:
        """A row has one colour in all panels, which a reference shares with the row that it belongs to."""
        owners = {reference: swept for swept, reference in self.part.references.items()}
        return f"C{self.part.rows.index(owners.get(row, row)) % 10}"

    def by_row(self) -> Iterator[tuple[str, list[tuple[Line, Summary]]]]:
        rows = defaultdict(list)
        for line, summary in self.found:
            rows[line.row].append((line, summary))
        yield from rows.items()


@contextmanager
def styled() -> Iterator[None]:
    """Figures are made and saved within this."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The reader's browser draws the text, in its own fonts.
        yield


def as_svg(figure: Figure) -> str:
    text = io.StringIO()
    figure.savefig(text, format="svg", dpi=144, metadata={"Date": None, "Creator": None})
    return text.getvalue()


def draw(study: Study, part: Part, results: Results) -> str | None:
    """A panel for each data and metric, if there is anything to draw."""
    found = {
        data: [(line, summary) for line in study.lines(part) if (summary := results.summary(data, line.name))]
        for data in part.data
    }
    found = {data: each for data, each in found.items() if any(line.row in part.rows for line, _ in each)}
    if part.figure is None or not found:
        return None
    metrics = part.plotted or study.metrics[:1]
    figure = Figure((max(4.2 * len(found), 6.5), 3 * len(metrics) + 1), layout="constrained")
    grid = figure.subplots(len(metrics), len(found), squeeze=False)
    for column, (data, each) in zip(grid.T, found.items(), strict=True):
        column[0].set_title(study.data[data].label)
        for axes, metric in zip(column, metrics, strict=True):
            _KINDS[part.figure](_Panel(axes, study, part, each, metric))
    handles = {
        label: handle for axes in grid.flat for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    if handles:
        figure.legend(handles.values(), handles.keys(), loc="outside lower center", ncols=len(found) + 1)
    return as_svg(figure)


def _bars(panel: _Panel) -> None:
    for place, (line, summary) in enumerate(panel.found):
        value = panel.value(summary)
        reach = np.abs(100 * np.array(summary.intervals[panel.metric]) - value)[:, None]
        bar = panel.axes.bar(place, value, yerr=reach, color=panel.colour(line.row), label=line.label)
        panel.axes.bar_label(bar, fmt="%.1f")
    panel.axes.set(xticks=[], ylabel=panel.metric_name)
    panel.axes.margins(y=0.1)


def _lines(panel: _Panel) -> None:
    sweep = panel.part.sweep
    values = sweep.values if sweep else []
    for row, points in panel.by_row():
        style = {"color": panel.colour(row), "label": panel.study.rows[row].label}
        heights = [panel.value(summary) for _, summary in points]
        if points[0][0].value is None:
            panel.axes.axhline(heights[0], linestyle="--", linewidth=1, **style)  # type: ignore[arg-type]
        else:
            places = [values.index(line.value) for line, _ in points]  # type: ignore[arg-type]
            panel.axes.plot(places, heights, marker="o", markersize=4, **style)  # type: ignore[arg-type]
    panel.axes.set_xticks(range(len(values)), map(str, values))
    panel.axes.set(xlabel=sweep.label if sweep else "", ylabel=panel.metric_name)


def _scatter(panel: _Panel, place: Callable[[Summary], tuple[float, float]], note: Callable[[Summary], str]) -> None:
    sweep, notes = panel.part.sweep, []
    for row, points in panel.by_row():
        is_reference = row not in panel.part.rows
        panel.axes.plot(
            *zip(*(place(summary) for _, summary in points), strict=True),
            marker="o",
            linewidth=0.6,
            linestyle="-" if len(points) > 1 and not isinstance(points[0][0].value, str) else "",
            color=panel.colour(row),
            markerfacecolor="white" if is_reference else None,
            label=panel.study.rows[row].label,
        )
        for line, summary in points:
            swept = f"{sweep.label} = {line.value}" if sweep and isinstance(line.value, int | float) else line.value
            text = ": ".join(map(str, filter(None, (swept, note(summary)))))
            notes.append((text, place(summary)))
    panel.axes.margins(0.18)
    _annotate(panel.axes, notes)


def _annotate(axes: Axes, notes: list[tuple[str, tuple[float, float]]]) -> None:
    """A note stands above its point, or below it where a higher point is close."""
    reach = _NOTE_SIZE * np.ptp([axes.get_xlim(), axes.get_ylim()], axis=1)
    placed: list[tuple[float, float]] = []
    for text, point in sorted(notes, key=lambda note: -note[1][1]):
        is_crowded = any((np.abs(np.subtract(other, point)) < reach).all() for other in placed)
        axes.annotate(text, point, (0, -11 if is_crowded else 5), textcoords="offset points", ha="center", fontsize=7.5)
        placed.append(point)


def _geometry(panel: _Panel) -> None:
    def place(summary: Summary) -> tuple[float, float]:
        return summary.measures.get("uniformity", np.nan), summary.measures.get("alignment", np.nan)

    _scatter(panel, place, lambda summary: f"{panel.value(summary):.1f}")
    panel.axes.set(xlabel=f"uniformity loss (beside each point: {panel.metric_name})", ylabel="alignment loss")


def _cost(panel: _Panel) -> None:
    by_processor = all(
        "cpu_seconds" in each.measures and "gpu_memory_mb" not in each.measures for _, each in panel.found
    )
    cost, label = ("cpu_seconds", "processor time, s") if by_processor else ("train_seconds", "training time, s")
    _scatter(panel, lambda summary: (summary.measures[cost], panel.value(summary)), lambda summary: "")
    panel.axes.set(xlabel=label, ylabel=panel.metric_name)
    panel.axes.set_xlim(left=0)


def _lengths(panel: _Panel) -> None:
    column = 1 + breakdowns.METRICS.index(panel.metric)
    for line, summary in panel.found:
        groups, place = summary.by["session length"], panel.part.rows.index(line.row)
        heights = [100 * group[column] for group in groups.values()]
        style = {"marker": MARKERS[place // 10], "linewidth": 1 if place else 2.5, "color": panel.colour(line.row)}
        panel.axes.plot(list(groups), heights, markersize=4, label=line.label, **style)  # type: ignore[arg-type]
    panel.axes.set(xlabel="session length", ylabel=panel.metric_name)


_KINDS = {"bars": _bars, "lines": _lines, "geometry": _geometry, "cost": _cost, "lengths": _lengths}
