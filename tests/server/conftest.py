import numpy as np
import pyarrow as pa
import pytest

import nextitem
from nextitem.core.tables import write_table
from tests.server.running import Redis, Server
from tests.workflow.conftest import cli  # noqa: F401


@pytest.fixture(scope="session")
def events():
    return nextitem.simulate(sessions=1500, items=200)


@pytest.fixture(scope="session")
def stock(events):
    """A catalogue as a list of rows. One item in seven has no brand."""
    random = np.random.default_rng(0)
    return [
        {
            "item_id": item,
            "title": f"Thing {number} of {item}",
            "category": f"aisle {min(int(random.geometric(0.4)), 9)}",
            "brand": None if number % 7 == 0 else ["acme", "zed", "42"][number % 3],
            "price": int(random.integers(1, 100)),
            "in_stock": bool(random.random() < 0.7),
            "added": f"2026-{1 + number % 12:02}-01",
        }
        for number, item in enumerate(sorted(set(events["item_id"].to_pylist())))
    ]


@pytest.fixture(scope="session")
def model(events, stock):
    return nextitem.train(nextitem.read(events, catalogue=pa.Table.from_pylist(stock)), "vstan", progress=False)


@pytest.fixture
def model_file(model, tmp_path):
    model.save(tmp_path / "shop.nxt")
    return tmp_path / "shop.nxt"


@pytest.fixture
def saved(tmp_path):
    def save(table, name):
        write_table((pa.Table.from_pylist(table) if isinstance(table, list) else table).to_reader(), tmp_path / name)
        return tmp_path / name

    return save


@pytest.fixture(scope="session")
def server(model, tmp_path_factory):
    """For the tests that leave the server and its model as they are."""
    folder = tmp_path_factory.mktemp("served")
    model.save(folder / "shop.nxt")
    with Server(folder / "shop.nxt") as running:
        yield running


@pytest.fixture
def redis():
    running = Redis()
    yield running
    running.stop()
