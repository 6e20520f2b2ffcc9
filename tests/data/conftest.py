import pytest

import nextitem


@pytest.fixture
def write(tmp_path):
    """Saves text or bytes as a file."""

    def write(content, name="log.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def read(write):
    """Reads text or bytes as a log."""
    return lambda content, **options: nextitem.read(write(content), **options)
