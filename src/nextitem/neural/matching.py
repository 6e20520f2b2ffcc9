"""DTC's counterfactual matching, and what its pairs mean for each session's losses."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from nextitem.core.index import Measure, SessionIndex
from nextitem.core.vocabulary import UNKNOWN

if TYPE_CHECKING:
    from scipy.sparse import csr_array


def match(index: SessionIndex, measure: Measure, random: np.random.Generator) -> np.ndarray:
    """[sessions] the most similar session of another user, or UNKNOWN where none shares an item.

    The search settles ties by a fixed order, which would make one of many equal sessions everybody's partner. So each
    partner is drawn again among the sessions that have its very items.
    """
    partners = index.partners(1, measure).items[:, 0]
    original = np.argsort(index.rows)
    marks = random.integers(0, 2**64, len(index.item_offsets) - 1, np.uint64)
    sets, users = np.add.reduceat(marks[index.items], index.offsets[:-1])[original], index.users[original]
    by_set = np.argsort(sets, kind="stable")
    first, end = (sets[by_set].searchsorted(sets[partners], side) for side in ("left", "right"))
    drawn = by_set[random.integers(first, end)]
    others = (drawn != np.arange(len(drawn))) & ((users[drawn] != users) | (users == UNKNOWN))
    return np.where(others & (partners != UNKNOWN), drawn, partners)


class Pairs(NamedTuple):
    """The two towers share all their parameters, and no loss term involves both. So the sum over pairs

        Σ_s ℓ(s) + α ℓ(s′) + β (m(s; s′) + m(s′; s))

    is a weighted sum over sessions, in which each passes through the tower once. The cross-entropy m is linear in its
    label, so all of a session's terms make one, against the mean of their labels.
    """

    weights: np.ndarray  # [sessions] float32: 1 + α · how many sessions have this one as their partner
    terms: np.ndarray  # [sessions] float32: how many m(s; ·) there are
    labels: "csr_array"  # [sessions, items] float32: the share of those terms whose other session holds the item

    @classmethod
    def of(cls, index: SessionIndex, partners: np.ndarray, alpha: float) -> Pairs:
        """With an `alpha` of 0 there is no second tower, and so no m(s′; s)."""
        from scipy import sparse  # Slow to import, and answering queries does not need it.

        count, matched = len(partners), np.flatnonzero(partners != UNKNOWN)
        chosen = np.bincount(partners[matched], minlength=count)
        links = sparse.csr_array((np.ones(len(matched)), (matched, partners[matched])), shape=(count, count))
        links, terms = (links + links.T, 1 + chosen) if alpha else (links, np.ones(count))
        shape = (count, len(index.item_offsets) - 1)
        sets = sparse.csr_array((np.ones(len(index.items)), index.items, index.offsets), shape)[np.argsort(index.rows)]
        labels = (sparse.diags_array(1 / terms) @ links @ sets).tocsr().astype(np.float32)
        labels.sort_indices()
        return cls((1 + alpha * chosen).astype(np.float32), terms.astype(np.float32), labels)
