"""A simulated shop, for the demo, for tests and for timings at any size."""

from collections.abc import Iterator
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nextitem.core.capacity import memory_left, spelled
from nextitem.core.errors import NextItemError
from nextitem.core.ragged import offsets_of, row_of
from nextitem.core.sessions import MICROSECONDS_A_DAY

# Each department lists its goods with a typical price. The next line of a department is the accessory of the last.
_DEPARTMENTS = {
    "Coffee": {"Espresso Machine": 320, "Coffee Grinder": 90, "Coffee Beans": 14, "Mug": 11},
    "Camping": {"Tent": 210, "Sleeping Bag": 95, "Camping Mat": 45, "Lantern": 25},
    "Running": {"Running Shoes": 110, "Running Socks": 12, "Running Jacket": 80, "Water Bottle": 15},
    "Photography": {"Camera": 700, "Lens": 380, "Tripod": 70, "Camera Bag": 50},
    "Office": {"Desk": 260, "Office Chair": 190, "Desk Lamp": 40, "Notebook": 8},
    "Cycling": {"Bicycle": 650, "Helmet": 60, "Bike Lock": 35, "Bike Light": 22},
    "Kitchen": {"Frying Pan": 48, "Chef's Knife": 65, "Cutting Board": 28, "Apron": 20},
    "Audio": {"Turntable": 240, "Amplifier": 300, "Speakers": 220, "Headphones": 120},
    "Garden": {"Planter": 30, "Herb Seeds": 4, "Watering Can": 18, "Garden Gloves": 9},
    "Bedroom": {"Duvet": 100, "Pillow": 35, "Bed Sheets": 55, "Blanket": 60},
}
_GOODS = [(department, *good) for department, goods in _DEPARTMENTS.items() for good in goods.items()]
_GOODS_A_DEPARTMENT = 4
_BRANDS = ["Alder", "Brisa", "Corvo", "Dunmore", "Elvan", "Fjell", "Galen", "Halden", "Isola", "Juniper", "Kestrel"]
_STYLES = ["Classic", "Compact", "Pro", "Everyday", "Studio", "Lite", "Heritage"]
_EVENT_TYPES = ["view", "cart", "purchase"]
_VIEW, _CART, _PURCHASE = range(3)
_MOVES = {"related": 0.42, "accessory": 0.16, "same goods": 0.14, "back": 0.12, "reload": 0.08, "anything": 0.08}
_RELATED_ITEMS = 6
_MAX_LENGTH = 40
_SESSIONS_A_TABLE = 250_000
_MOST_DAYS, _BYTES_AN_ITEM = 36_500, 300
_FIRST_DAY = np.datetime64("2026-01-05", "us").astype(np.int64)


class _Shop(NamedTuple):
    """Items are sorted by their kind of goods, so each kind is one stretch of `cumulative`."""

    goods: np.ndarray  # [items]
    cumulative: np.ndarray  # [items + 1] popularity, summed
    first_of: np.ndarray  # [kinds + 1]

    def draw(self, goods: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """An item of each of these kinds of goods, by popularity."""
        kinds = goods % (len(self.first_of) - 1)
        low, high = self.cumulative[self.first_of[kinds]], self.cumulative[self.first_of[kinds + 1]]
        drawn = np.searchsorted(self.cumulative, rng.uniform(low, high), side="right") - 1
        return np.minimum(drawn, len(self.goods) - 1)


def simulate(
    sessions: int = 20_000, items: int = 2_000, users: int | None = None, days: float = 28, seed: int = 0
) -> pa.Table:
    """A shop's click log, oldest event first. `users` defaults to one for every five sessions.

    Visitors move to related items and accessories, go back, reload, fill carts and buy. Seven in ten are logged in, and
    those mostly start in a department that they favour.
    """
    return simulated_batches(sessions, items, users, days, seed).read_all()


def simulated_batches(sessions: int, items: int, users: int | None, days: float, seed: int) -> pa.RecordBatchReader:
    """`simulate` as a stream, whose memory does not grow with the number of sessions."""
    users = max(sessions // 5, 1) if users is None else users
    if min(sessions, items) < 1 or users < 0 or not 0 < days < _MOST_DAYS:
        raise NextItemError(f"A simulated shop needs at least one session and one item, and 0 to {_MOST_DAYS:,} days.")
    if (needed := _BYTES_AN_ITEM * items + 8 * users) > memory_left():
        raise NextItemError(f"That shop would take about {spelled(needed)} of memory. Give fewer items or users.")
    tables = _Simulation(items, users, np.random.default_rng(seed)).tables(sessions, days * MICROSECONDS_A_DAY / 1000)
    first = next(tables)
    batches = (batch for table in chain([first], tables) for batch in table.to_batches())
    return pa.RecordBatchReader.from_batches(first.schema, batches)


class _Simulation:
    """What is fixed about the shop and its users is drawn when it is first needed."""

    def __init__(self, items: int, users: int, rng: np.random.Generator) -> None:
        self._shop, self._users, self._rng = _stock(items, rng), users, rng

    def tables(self, sessions: int, milliseconds: float) -> Iterator[pa.Table]:
        """A stretch of time each. Sessions that outlast one hand their later events on to the next."""
        late: list[pa.Table] = []
        for first in range(0, sessions, _SESSIONS_A_TABLE):
            stop = min(first + _SESSIONS_A_TABLE, sessions)
            period = milliseconds * (first / sessions), milliseconds * (stop / sessions)
            events = pa.concat_tables([*late, self._events(np.arange(first, stop), period)]).sort_by("timestamp")
            end = np.datetime64(int(_FIRST_DAY // 1000 + period[1]), "ms")
            ready = len(events) if stop == sessions else int(events["timestamp"].to_numpy().searchsorted(end))
            yield events.slice(0, ready)
            late = [events.slice(ready)]

    def _events(self, numbers: np.ndarray, period: tuple[float, float]) -> pa.Table:
        shop, rng, sessions = self._shop, self._rng, len(numbers)
        logged_in = (rng.random(sessions) < 0.7) & (self._users > 0)
        user_of = (self._users * rng.random(sessions) ** 1.6).astype(np.int64)
        favourite = self._favourites[user_of]
        favourite = np.where(rng.random(sessions) < 0.6, favourite, _accessory_of(favourite))
        loyal = logged_in & (rng.random(sessions) < 0.75)
        first_items = shop.draw(np.where(loyal, favourite, rng.integers(len(_GOODS), size=sessions)), rng)

        offsets = offsets_of(np.minimum(rng.geometric(0.22, sessions) + (rng.random(sessions) < 0.7), _MAX_LENGTH))
        item_of, type_of = _browse(shop, *self._companions, first_items, offsets, rng)

        session_of = row_of(offsets)
        starts = np.sort(rng.uniform(*period, sessions)).astype(np.int64)
        elapsed = np.clip(rng.lognormal(10.3, 0.9, len(item_of)), 1000, 900_000).astype(np.int64).cumsum()
        milliseconds = _FIRST_DAY // 1000 + (starts - elapsed[offsets[:-1]])[session_of] + elapsed
        return pa.table(
            {
                "session_id": _named("s", numbers).take(session_of),
                "user_id": _named("u", user_of, missing=~logged_in).take(session_of),
                "item_id": self._names.take(item_of),
                "timestamp": pa.array(milliseconds, pa.timestamp("ms", "UTC")),
                "event_type": pa.array(_EVENT_TYPES).take(type_of),
                **{name: column.take(item_of) for name, column in self._attributes.items()},
            }
        )

    @cached_property
    def _favourites(self) -> np.ndarray:
        return self._rng.integers(len(_GOODS), size=self._users + 1)

    @cached_property
    def _companions(self) -> tuple[np.ndarray, np.ndarray]:
        """[items, related] and [items, 2]: each item's related ones, and its accessories."""
        shop, goods = self._shop, self._shop.goods[:, None]
        return shop.draw(goods.repeat(_RELATED_ITEMS, 1), self._rng), shop.draw(
            _accessory_of(goods).repeat(2, 1), self._rng
        )

    @cached_property
    def _names(self) -> pa.Array:
        return _named("sku-", self._rng.permutation(len(self._shop.goods)))

    @cached_property
    def _attributes(self) -> dict[str, pa.Array]:
        return _attributes(self._shop, self._rng)


def _stock(items: int, rng: np.random.Generator) -> _Shop:
    kinds = min(len(_GOODS), max(items // 5, 1))
    goods = np.arange(items) * kinds // items
    popularity = (rng.permutation(items) + 5.0) ** -0.9
    return _Shop(goods, np.append(0, popularity.cumsum()), np.searchsorted(goods, np.arange(kinds + 1)))


def _accessory_of(goods: np.ndarray) -> np.ndarray:
    return goods - goods % _GOODS_A_DEPARTMENT + (goods + 1) % _GOODS_A_DEPARTMENT


def _browse(
    shop: _Shop,
    related: np.ndarray,
    accessories: np.ndarray,
    first_items: np.ndarray,
    offsets: np.ndarray,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Each event's item and type. All sessions take their n-th step together."""
    items, types = np.empty(offsets[-1], np.int64), np.full(offsets[-1], _VIEW)
    items[offsets[:-1]] = first_items
    starts, ends = offsets[:-1], offsets[1:]
    for step in range(1, _MAX_LENGTH):
        going_on = starts + step < ends
        starts, ends = starts[going_on], ends[going_on]
        here, count = starts + step, len(starts)
        last, last_type = items[here - 1], types[here - 1]
        destinations = {
            "related": related[last, (_RELATED_ITEMS * rng.random(count) ** 2).astype(np.int64)],
            "accessory": accessories[last, rng.integers(2, size=count)],
            "same goods": shop.draw(shop.goods[items[starts]], rng),
            "back": items[starts + rng.integers(max(step - 1, 1), size=count)],
            "reload": last,
            "anything": shop.draw(rng.integers(len(_GOODS), size=count), rng),
        }
        moves = rng.choice(len(_MOVES), count, p=list(_MOVES.values()))
        chosen = np.choose(moves, [destinations[move] for move in _MOVES])
        # Intent shows in what follows: a cart leads to its purchase or to an accessory.
        luck = rng.random(count)
        carts, buys = (last_type == _VIEW) & (luck < 0.08), (last_type == _CART) & (luck < 0.45)
        chosen = np.where((last_type != _VIEW) & (luck < 0.85), destinations["accessory"], chosen)
        items[here] = np.where(carts | buys, last, chosen)
        types[here] = np.select([carts, buys], [_CART, _PURCHASE], _VIEW)
    return items, types


def _attributes(shop: _Shop, rng: np.random.Generator) -> dict[str, pa.Array]:
    count = len(shop.goods)
    departments, names, prices = (pa.array(column).take(shop.goods) for column in zip(*_GOODS, strict=True))
    brands, styles = (pa.array(words).take(rng.integers(len(words), size=count)) for words in (_BRANDS, _STYLES))
    return {
        "title": pc.binary_join_element_wise(brands, styles, names, _named("", rng.integers(9, 99, count)), " "),
        "category": departments,
        "price": pa.array((np.ceil(prices.to_numpy() * rng.lognormal(0, 0.3, count)) - 0.01).round(2)),
    }


def _named(prefix: str, numbers: np.ndarray, missing: np.ndarray | None = None) -> pa.Array:
    return pc.binary_join_element_wise(prefix, pa.array(numbers + 1, mask=missing).cast(pa.string()), "")
