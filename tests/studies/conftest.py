import numpy as np
import pytest

from nextitem.data.datasets.building import log_of


@pytest.fixture(scope="session")
def log():
    """Walks along a ring of 60 items, with some jumps. Half of a session's events share one time."""
    rng = np.random.default_rng(0)
    lengths = rng.integers(2, 8, 600)
    sessions = np.arange(600).repeat(lengths)
    places = np.concatenate([np.arange(length) for length in lengths])
    items = (rng.integers(0, 60, 600)[sessions] + places) % 60
    items = np.where(rng.random(len(items)) < 0.2, rng.zipf(1.5, len(items)) % 200, items)
    return log_of(sessions, items, (rng.zipf(1.3, 600) % 150)[sessions], sessions * 3600 + places // 2)
