import hashlib
import pickle
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from nextitem.data.datasets import editions
from nextitem.data.datasets.known import DATASETS
from nextitem.data.datasets.store import Dataset, Edition, File

TRAIN = [[1, 2, 3], [2, 2, 3], [3, 1], [1, 2]]
TEST = ([[1, 1], [1], [2]], [2, 1, 3])


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """A folder that a server on loopback offers in place of GitHub, with an empty cache beside it."""
    served = tmp_path / "served"
    served.mkdir()
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=served))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setenv("NEXTITEM_MIRROR", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv("NEXTITEM_DATA", raising=False)
    monkeypatch.chdir(tmp_path)
    yield served
    server.shutdown()
    server.server_close()


@pytest.fixture
def toy(mirror, monkeypatch):
    """A dataset called toy, whose two files are in this folder of the mirror."""
    files = []
    for name, content in (("train.txt", TRAIN), ("test.txt", TEST)):
        (mirror / name).write_bytes(pickle.dumps(content))
        files.append(File(name, hashlib.sha256((mirror / name).read_bytes()).hexdigest(), name))
    edition = Edition(tuple(files), editions.pickled_split)
    monkeypatch.setitem(DATASETS, "toy", Dataset("toy", "Four sessions", "these tests", "none", (edition,)))
    return mirror
