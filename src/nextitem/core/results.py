"""What `recommend` and `train` tell the user."""

from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from nextitem.core.tables import data_frame, html_table, printable, text_table

if TYPE_CHECKING:
    import pandas as pd


class Explanation(NamedTuple):
    """Why an item was recommended. It names no other user."""

    reasons: list[str]  # in plain words, each short enough for a table
    figures: dict[str, float]  # the numbers behind them, under names of the model's own


class Recommendation(NamedTuple):
    item_id: str
    score: float  # orders one list; it is no probability, and differs in scale between models
    rank: int  # from 1
    seen: bool  # whether the item is already in the session
    title: str | None = None


@dataclass(frozen=True, repr=False)
class Recommendations:
    items: list[Recommendation]
    unknown: list[str]  # the request's items that the model has never seen
    fallback: str | None  # "popular" when the model had nothing to go on
    explanations: list[Explanation] | None = None  # one for each item, on request

    def to_dict(self) -> dict[str, Any]:
        items = [item._asdict() for item in self.items]
        for item, explanation in zip(items, self.explanations or (), strict=False):
            item["explanation"] = explanation._asdict()
        return {"items": items, "unknown": self.unknown, "fallback": self.fallback}

    def to_frame(self) -> "pd.DataFrame":
        frame = data_frame([item._asdict() for item in self.items], Recommendation._fields)
        if self.explanations is None:
            return frame
        return frame.join(data_frame([{"why": ", ".join(why.reasons), **why.figures} for why in self.explanations]))

    def __repr__(self) -> str:
        header, rows, notes = self._shown()
        return "\n".join([text_table(header, rows, "><><<<"[: len(header)]), *notes])

    def _repr_html_(self) -> str:
        return html_table(*self._shown())

    def _shown(self) -> tuple[list[str], list[list[Any]], list[str]]:
        header = ["rank", "item", "score", "seen", "title" if any(item.title for item in self.items) else ""]
        rows = [
            [item.rank, item.item_id, f"{item.score:.4f}", "seen" if item.seen else "", item.title or ""]
            for item in self.items
        ]
        for row, explanation in zip(rows, self.explanations or (), strict=False):
            row.append(", ".join(explanation.reasons))
        header += ["why"] if self.explanations else []
        lines = []
        if self.unknown:
            lines.append(f"Unknown to the model: {printable(', '.join(self.unknown))}")
        if self.fallback:
            lines.append(f"Fallback: {self.fallback} items, because the model had nothing to go on.")
        return header, rows, lines


@dataclass(frozen=True, repr=False)
class Written:
    """A file of recommendations."""

    path: str
    rows: int
    sessions: int
    unknown_items: int  # distinct items of those sessions that the model has never seen

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __repr__(self) -> str:
        unknown = f" The model does not know {self.unknown_items:,} of their items." if self.unknown_items else ""
        return f"Wrote {self.rows:,} rows for {self.sessions:,} sessions to {self.path}.{unknown}"


@dataclass(frozen=True, repr=False)
class Training:
    """How a model was trained, and how it did on the sessions that were held out meanwhile."""

    model: str
    settings: dict[str, Any]
    seed: int
    keep_reloads: bool
    events: int
    sessions: int
    items: int
    users: int
    trained_until: int | None  # the time of the latest event, in microseconds since 1970
    notes: dict[str, Any] = field(default_factory=dict)  # the model's own: epochs, the SCL weight, its learning curve
    validation: dict[str, Any] | None = None  # "cases", "unknown_targets", "fallback", and "metrics" by model
    warnings: list[str] = field(default_factory=list)
    target: str | None = None  # the event type that it predicts, in place of the next event

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def to_frame(self) -> "pd.DataFrame":
        by_model = self.validation["metrics"] if self.validation else {}
        return data_frame([{"model": name, **metrics} for name, metrics in by_model.items()])

    def __repr__(self) -> str:
        lines = self._facts()
        if checked := self.validation:
            lines += [
                "",
                f"Validation, on {self.validation['cases']:,} held-out cases:",
                text_table(*self._figures("model"), "<>>>>"),
                "",
                describe_gaps(checked["unknown_targets"], checked["fallback"], checked.get("approximate", False)),
            ]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        return html_table(*self._figures("on validation data"), [*self._facts(), *self.warnings])

    def _figures(self, corner: str) -> tuple[list[str], list[list[str]]]:
        shown, by_model = ("hr@5", "hr@20", "mrr@20", "ndcg@20"), self.validation["metrics"] if self.validation else {}
        rows = [[name, *(f"{row[key]:.2%}" for key in shown)] for name, row in by_model.items()]
        return [corner, *map(str.upper, shown)], rows

    def _facts(self) -> list[str]:
        lines = [
            f"Trained {self.model} on {self.events:,} events, {self.sessions:,} sessions and {self.items:,} items."
        ]
        if self.target:
            lines.append(f"It predicts each {self.target}, from before that item first appears in the session.")
        if facts := [f"{name} {value:.3g}" for name, value in self.notes.items() if isinstance(value, int | float)]:
            lines.append(f"Fitted with: {', '.join(facts)}.")
        if "summary" in self.notes:
            lines.append(self.notes["summary"])
        return lines


def describe_gaps(unknown_targets: float, fallback: float, approximate: bool = False) -> str:
    return (
        f"Targets that training never saw: {unknown_targets:.1%}. Answered by the popularity fallback: {fallback:.1%}."
    ) + approximate * "\nThe ranking is approximate: its candidates come from an index of the catalogue, as in serving."
