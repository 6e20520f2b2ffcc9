"""Why `auto` listed an item, in plain words."""

from collections.abc import Callable

import numpy as np

from nextitem.core.ranking import Allowed
from nextitem.core.results import Explanation
from nextitem.core.sessions import Queries
from nextitem.core.trends import RECENT
from nextitem.counting.content import Content
from nextitem.rerank.blend import Blend
from nextitem.rerank.features import joined
from nextitem.rerank.judge import Judge
from nextitem.rerank.links import times_followed
from nextitem.rerank.panel import Panel
from nextitem.rerank.sources import CONTENT

# A figure is how far the score would fall if these features were those of an average candidate.
_BLOCKS = {
    "viewed_earlier": ["visits", "recent", "times", "types"],
    "follows": ["links", "covisit"],
    "user_history": ["past", "userpop", "dtc"],
    "similar_sessions": ["vstan"],
    "related_items": ["attention", "gru4rec", "likeness"],
    "similar_attributes": ["attributes", "content"],
    "popularity": ["item", "trending"],
}
_MAX_REASONS = 3
_NO_REASON = "fits the session as a whole"
_OFTEN = 1.9
_CLOSE_COSINE = 0.3
_POPULAR_SHARE = 0.05


def explain(
    panel: Panel, judge: Judge | None, query: Queries, items: np.ndarray, name_of: Callable[[int], str]
) -> list[Explanation]:
    """Only reasons that are true of the item are given, and the ranker's figures put them in order."""
    [(_, _, blocks)] = panel.consider(query, Allowed.everything(1), given=items[None])
    figures = {}
    if judge is not None:
        features = joined(blocks)
        for reason, names in _BLOCKS.items():
            figures[reason] = judge(features) - judge(np.where(np.isin(judge.blocks, names), judge.means, features))

    session, lately = query.items[::-1].tolist(), panel.evidence.items[:, RECENT]
    popular = np.quantile(lately, 1 - _POPULAR_SHARE)
    neighbours = panel.sources["vstan"].score(query, items[None])[0] if "vstan" in panel.sources else 0 * items
    explanations = []
    for place, item in enumerate(items.tolist()):
        others = [other for other in session if other != item] or session
        follows = [times_followed(panel.evidence.links, other, item) for other in others]
        cosines = panel.vectors[others] @ panel.vectors[item]
        related = cosines.max() > _CLOSE_COSINE and item not in others
        true = {
            "viewed_earlier": item in session and "viewed earlier",
            "follows": max(follows) > _OFTEN and f"often follows {name_of(others[int(np.argmax(follows))])}",
            "user_history": "past" in blocks and blocks["past"][place, 0] > 0 and "in this user's history",
            "similar_sessions": neighbours[place] > 0 and "seen in similar sessions",
            "related_items": related and f"related to {name_of(others[cosines.argmax()])}",
            "similar_attributes": _resemblance(panel.sources.get(CONTENT), session, item, name_of),
            "popularity": lately[item] >= popular and "popular lately",
        }
        own = {reason: float(values[place]) for reason, values in figures.items()}
        reasons = [str(true[reason]) for reason in sorted(true, key=lambda key: -own.get(key, 0)) if true[reason]]
        explanations.append(Explanation(reasons[:_MAX_REASONS] or [_NO_REASON], own))
    return explanations


def explain_blend(
    blend: Blend, panel: Panel, judge: Judge | None, query: Queries, items: np.ndarray, name_of: Callable[[int], str]
) -> list[Explanation]:
    """`explain` where the session or the list may hold items that have no events."""
    content, known, session = blend.content, blend.without_new_items(query), query.items[::-1].tolist()
    learned = items[items < content.learned] if len(known.items) else items[:0]
    found = (
        dict(zip(learned.tolist(), explain(panel, judge, known, learned, name_of), strict=True)) if len(learned) else {}
    )
    new_ones = [other for other in session if other >= content.learned]
    explanations = []
    for item in items.tolist():
        reasons, figures = found.get(item, ([], {}))
        is_new = item >= content.learned
        own = [
            is_new and item in session and "viewed earlier",
            is_new and "new",
            _resemblance(content, session if is_new else new_ones, item, name_of),
        ]
        true = [str(reason) for reason in dict.fromkeys([*own, *reasons]) if reason not in (False, _NO_REASON)]
        explanations.append(Explanation(true[:_MAX_REASONS] or [_NO_REASON], figures))
    return explanations


def _resemblance(content: object, session: list[int], item: int, name_of: Callable[[int], str]) -> str | bool:
    others = [other for other in dict.fromkeys(session) if other != item]
    if not isinstance(content, Content) or not others:
        return False
    cosines = content.cosines(item, np.array(others, np.int32))
    if not (weighted := (cosines > _CLOSE_COSINE) * cosines * content.field_weights).any():
        return False
    other, field = np.unravel_index(weighted.argmax(), weighted.shape)
    return f"similar {content.fields[field]} to {name_of(others[other])}"
