"""New stock and prices for a trained model."""

from dataclasses import replace
from typing import Any

from nextitem.core.catalogue import Listing
from nextitem.core.errors import NextItemError
from nextitem.core.vocabulary import UNKNOWN
from nextitem.data.attributes import read_catalogue
from nextitem.data.options import ReadOptions
from nextitem.recommender import Recommender
from nextitem.workflow.relearning import relearned


def restock(model: Recommender, catalogue: Any) -> Recommender:
    """The model with the values of `catalogue`, a file or table with a row for each item. Nothing is trained.

    Items, columns and cells that it lacks keep their values. `auto` lists its new items at once, by their
    attributes, and other models once an `update` brings events on them.
    """
    listed, _ = read_catalogue(catalogue, model.layout.get("item_col") or "item_id", ReadOptions())
    if (model.ids.items.encode(listed.items.ids) == UNKNOWN).all():
        raise NextItemError(
            f"The catalogue has none of the model's items: its ids look like {listed.items.ids[0]!r}, and the model's "
            f"like {model.ids.items.ids[0]!r}. Spell them as in the log."
        )
    return with_listing(model, listed)


def with_listing(model: Recommender, listed: Listing) -> Recommender:
    both, scorer = listed.over(model.listing), model.ranker.scorer
    if scorer.offers_new_items and model.memory and len(both.items) > len(model.ids.items):
        return relearned(model, model.memory, model.learned_ids, both, scorer.restocked)
    return replace(model, catalogue=both.rows_for(model.ids.items), unseen=both.without(model.ids.items))
