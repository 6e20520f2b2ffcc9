import json
import sys
from typing import NamedTuple

import pytest

import nextitem
from nextitem.cli import main
from nextitem.core.tables import write_table


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def cli(monkeypatch, capsys):
    """Runs a command in this process, which spares each test the imports."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["nextitem", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit_:
            main()
        return Outcome(exit_.value.code or 0, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    """A folder with clicks.csv, next_week.csv and shop.nxt."""
    folder = tmp_path_factory.mktemp("shop")
    events = nextitem.simulate(sessions=1500, items=200)
    cut = len(events) * 4 // 5
    write_table(events[:cut].to_reader(), folder / "clicks.csv")
    write_table(events[cut:].to_reader(), folder / "next_week.csv")
    nextitem.train(folder / "clicks.csv", "attention", epochs=2, progress=False).save(folder / "shop.nxt")
    return folder
