import json
import shlex
import subprocess
import sys

import nextitem
from tests.data.views import table

START = 1_700_000_000


def test_what_is_odd_is_counted_and_shown(write):
    rows = [f"1,{item},{START + time},1" for item, time in zip("aabac", [0, 60, 60, 120, 180], strict=True)]
    rows += [f"bot,1.23E+11,{START + 500 + step / 10},-1" for step in range(25)] + [f"2,,{START},1"]
    report = nextitem.inspect(write(table("session,item,ts,quantity", *rows)))
    assert (report.events, report.sessions, report.session_ids, report.items, report.users) == (30, 2, 2, 4, 0)
    assert (report.reloads, report.repeats, report.tied_times) == (25 / 28, 26 / 28, 1 / 28)
    assert (report.likely_bots, report.negative_quantities, report.damaged_ids) == (1, 25, 1)
    assert (report.first_time, report.session_lengths["max"]) == ("2023-11-14T22:13:20Z", 25)
    for words in ("usual name", "--filter 'quantity > 0'", "1.23E+11", "no item: 1"):
        assert words in repr(report)
    assert report.to_frame()["dropped.no item"][0] == 1
    assert json.loads(json.dumps(report.to_dict()))["dropped"] == {"no item": 1}


def test_a_logs_text_cannot_steer_the_terminal(write):
    assert "\x1b" not in repr(nextitem.inspect(write("session,item,title\n1,\x1b[2Ja,\x1b]0;x\n")))


def test_the_command_at_the_end_trains_and_tells_of_dropped_rows_once(write, tmp_path):
    path = write(table("visit no,Ware,qty", "1,a,1", "1,b,1", "1,c,0"), "my log.csv")
    report = nextitem.inspect(path, item_col="Ware", session_col="visit no", filter="qty > 0")
    command = shlex.split(repr(report).splitlines()[-1])
    done = subprocess.run(
        [sys.executable, "-m", *command, "--model", "pop"], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    assert done.stderr.count("Dropped") == 1
    assert nextitem.load(tmp_path / "model.nxt").ids.items.ids == ["a", "b"]
