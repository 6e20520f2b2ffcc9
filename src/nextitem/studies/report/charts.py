"""A comparison's figures. Each is one narrow panel, so that it can be read on a phone."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from nextitem.core.tables import printable
from nextitem.studies import breakdowns
from nextitem.studies.document import Picture
from nextitem.studies.figures import MARKERS, as_svg
from nextitem.studies.results import Summary

# In inches. Laying out by hand takes a third of the time of Matplotlib's layout engines.
_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 4.3, 2.2, 0.58, 0.12, 0.1, 0.48
_LEGEND_ROW, _CHARACTER = 0.19, 0.075
_LONGEST_LABEL = 30


class Charts:
    """Of the models in `ranked`, best first. Their files' names start with `prefix`."""

    def __init__(self, ranked: Mapping[str, Summary], metric: str, prefix: str) -> None:
        self._ranked, self._metric, self._prefix = ranked, metric, prefix
        self._axis = f"{metric.upper()}, %"
        self._styles: dict[str, dict[str, Any]] = {
            name: {"color": f"C{place % 10}", "marker": MARKERS[(place + place // 10) % len(MARKERS)], "markersize": 5}
            for place, name in enumerate(ranked)
        }

    def leaderboard(self) -> Picture:
        labels = list(map(_short, self._ranked))
        left = 0.25 + _CHARACTER * max(map(len, labels))
        axes = _panel(max(0.26 * len(labels), 0.8), left=left)
        for place, (name, summary) in enumerate(self._ranked.items()):
            style = self._styles[name]
            axes.plot(100 * np.array(summary.intervals[self._metric]), [place, place], color=style["color"])
            axes.plot(100 * summary.metrics[self._metric], place, **style)
        axes.set_yticks(range(len(labels)), labels)
        axes.set(xlabel=self._axis, ylim=(len(labels) - 0.5, -0.5))
        axes.xaxis.set_major_locator(MaxNLocator(5))
        return self._picture("leaderboard", "Accuracy, with 95% intervals", axes)

    def cost(self, measure: str, caption: str, unit: str) -> Picture:
        def draw(axes: Axes, summary: Summary, style: dict[str, Any]) -> Any:
            cost = max(summary.measures[measure], 1e-3)
            return axes.plot(cost, 100 * summary.metrics[self._metric], linestyle="", **style)

        axes = self._each(self._ranked, draw)
        axes.set(xscale="log", xlabel=f"{unit}, on a log scale", ylabel=self._axis)
        low, high = axes.get_xlim()
        axes.set_xlim(low / 1.6, high * 1.6)
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 30 * low else (1,)))
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, place: f"{value:,g}"))
        axes.xaxis.set_minor_locator(NullLocator())
        return self._picture(measure, caption, axes)

    def lengths(self) -> Picture:
        def draw(axes: Axes, summary: Summary, style: dict[str, Any]) -> Any:
            groups, column = summary.by["session length"], 1 + breakdowns.METRICS.index(self._metric)
            return axes.plot(list(groups), [100 * group[column] for group in groups.values()], linewidth=1, **style)

        axes = self._each(self._ranked, draw)
        axes.set(xlabel="events in the whole session", ylabel=self._axis)
        return self._picture("session_length", "Accuracy by session length", axes)

    def learning(self, networks: Mapping[str, Summary]) -> Iterator[Picture]:
        for key, name, axis, factor in (
            ("ndcg@20", "validation", "validation NDCG@20, %", 100),
            ("loss", "loss", "training loss", 1),
        ):

            def draw(axes: Axes, summary: Summary, style: dict[str, Any], key: str = key, factor: int = factor) -> Any:
                heights = [factor * point[key] for point in summary.notes["curve"]]
                return axes.plot(range(1, len(heights) + 1), heights, linewidth=1, **style)

            if names := [name for name, each in networks.items() if key in each.notes["curve"][0]]:
                axes = self._each(names, draw)
                axes.set(xlabel="epoch", ylabel=axis)
                axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
                yield self._picture(f"learning_{name}", f"{name.capitalize()} by epoch", axes)

    def item_space(self, number: int, caption: str, points: np.ndarray, counts: np.ndarray) -> Picture:
        """All have one scale, on which the vectors of a collapsed space gather in a few spots far from the centre."""
        axes = _panel(2.6, left=(_WIDTH - 2.6) / 2, right=(_WIDTH - 2.6) / 2, bottom=_TOP)
        order = np.argsort(counts, kind="stable")
        # As an image, since 1,500 marks take a fifth of a megabyte as shapes.
        across, up = points[order].T.astype(float)
        axes.scatter(across, up, 4, np.linspace(1, 0, len(order)), linewidths=0, rasterized=True)
        turn = np.linspace(0, 2 * np.pi, 100)
        axes.plot(np.cos(turn), np.sin(turn), color="0.8", linewidth=0.8)
        axes.set(xlim=(-1.03, 1.03), ylim=(-1.03, 1.03))
        axes.set_axis_off()
        return self._picture(f"item_space_{number}", caption, axes)

    def _each(self, names: Sequence[str] | Mapping[str, Any], draw: Callable[..., Any]) -> Axes:
        labels = list(map(_short, names))
        columns = int(np.clip(_WIDTH // (0.5 + _CHARACTER * max(map(len, labels))), 1, 4))
        legend = _LEGEND_ROW * -(-len(labels) // columns) + 0.08
        axes = _panel(_HEIGHT, bottom=_BOTTOM + legend)
        handles = [draw(axes, self._ranked[name], self._styles[name])[0] for name in names]
        axes.figure.legend(handles, labels, loc="lower center", ncols=columns, handlelength=1.2, columnspacing=1)
        return axes

    def _picture(self, name: str, caption: str, axes: Axes) -> Picture:
        assert isinstance(axes.figure, Figure)
        return Picture(self._prefix + name, caption, as_svg(axes.figure))


def _panel(height: float, left: float = _LEFT, right: float = _RIGHT, bottom: float = _BOTTOM) -> Axes:
    total = height + bottom + _TOP
    place = (left / _WIDTH, bottom / total, 1 - (left + right) / _WIDTH, height / total)
    axes = Figure((_WIDTH, total)).add_axes(place)
    axes.grid(color="0.92")
    return axes


def _short(label: str) -> str:
    """Long labels mostly differ at their ends."""
    label, half = printable(label), _LONGEST_LABEL // 2
    return label if len(label) <= _LONGEST_LABEL else f"{label[: half - 1]}…{label[-half:]}"
