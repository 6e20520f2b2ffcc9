import random

import pandas as pd
import pytest

import nextitem
from nextitem import NextItemError
from tests.data.views import letters_of, table, times_of


def timed(*times, header="time"):
    return table(f"session;item;{header}", *(f"1;{chr(97 + row)};{time}" for row, time in enumerate(times)))


@pytest.mark.parametrize(
    "written",
    [
        *("1611903660", "1611903660.0", "1611903660000", "1611903660000000", "1611903660000000000", "1.61190366E9"),
        *("2021-01-29T07:01:00Z", "2021-01-29 07:01:00 UTC", "2021-01-29 07:01", "2021/01/29 07:01:00"),
        *("2021-01-29T08:01:00+01:00", "2021-01-29 02:01:00 -0500", "2021-01-29 12:31:00.000+0530"),
        *("2021-01-29T08:01+01:00", "2021-01-29 08:01:00 Europe/Berlin", "2021-01-29 7:01:00 AM", "20210129070100"),
        *("29.01.2021 07:01", "29/01/2021, 07:01:00", "1/29/2021 7:01 AM", "29-01-21 07:01", "29 Jan 2021 07:01"),
        *("January 29, 2021 7:01 AM", "Fri Jan 29 07:01:00 +0000 2021", "29/Jan/2021:08:01:00 +0100"),
        *("Fri, 29 Jan 2021 08:01:00 +0100", "Fri Jan 29 2021 08:01:00 GMT+0100 (CET)", "Fri Jan 29 07:01:00 2021"),
        *("2021-01-29 08:01:00.0000000 +01:00", "202101290701", "20210129T070100Z", "44225.29236111111"),
    ],
)
def test_one_moment_in_its_usual_spellings(read, written):
    assert times_of(read(timed(written))) == ["2021-01-29T07:01:00"]


@pytest.mark.parametrize(
    ("header", "written"),
    [
        ("date;time", "2021-01-29;07:01:00"),
        ("date;time", "29.01.2021;7:01 AM"),
        ("eventdate;timeframe", "2021-01-29;25260000"),
        ("timestamp;utc_offset", "2021-01-29 08:01:00;+01:00"),
        ("timestamp;timezone", "2021-01-29T08:01:00+01:00;+01:00"),
        ("timestamp;timezone", "1611903660;+01:00"),
        ("day;month;year;hour;minute", "29;1;2021;7;1"),
        ("date;time_ms", "20210129;1611903660000"),
        ("time;date", "35;2021-01-29 07:01:00"),
        ("timestamp;created_at", ";2021-01-29 07:01:00"),
        ("signup_date;seen", "2019-05-05;2021-01-29 07:01:00"),
    ],
)
def test_one_moment_among_several_columns(read, header, written):
    assert times_of(read(timed(written, header=header))) == ["2021-01-29T07:01:00"]


def test_a_frame_keeps_its_time_zone():
    frame = pd.DataFrame({"session": [1], "item": ["a"], "ts": [pd.Timestamp("2021-01-29 08:01", tz="Europe/Berlin")]})
    assert times_of(nextitem.read(frame)) == ["2021-01-29T07:01:00"]


@pytest.mark.parametrize("spelling", ["1780000000{:03}", "1780000000.{:03}", "2026-05-28T20:26:40.{:03}Z"])
def test_shuffled_rows_a_millisecond_apart_get_their_true_order(read, spelling):
    rows = [f"1,{letter},{spelling.format(place)}" for place, letter in enumerate("abcdefghij")]
    random.Random(0).shuffle(rows)
    assert letters_of(read(table("session,item,time", *rows))) == ["abcdefghij"]


def test_offsets_decide_the_order_when_the_clocks_go_back(read):
    assert letters_of(read(timed("2021-10-31T02:10:00+01:00", "2021-10-31T02:50:00+02:00"))) == ["ba"]


def test_dates_that_could_be_either_way_round_are_refused_with_the_option(read):
    log = timed("01/02/2021 10:00", "03/02/2021 10:00")
    with pytest.raises(NextItemError, match=r"2021-02-01 or 2021-01-02.*--time-format day-first"):
        read(log)
    assert times_of(read(log, time_format="month-first")) == ["2021-01-02T10:00:00", "2021-03-02T10:00:00"]


def test_one_late_date_settles_the_order_and_a_model_remembers_it(read):
    log = read(table("session,item,date", *["1,a,01/02/2021"] * 3000, "2,b,13/02/2021"))
    assert times_of(log)[0] == times_of(read(timed("01/02/2021", header="date"), like=log.layout))[0]
    assert times_of(log)[0] == "2021-02-01T00:00:00"


def test_a_column_may_mix_spellings(read):
    log = read(timed("29/01/2021 07:01", "29/01/2021 07:01:30", "29/01/21 07:02", "2021-01-29T07:03:00Z"))
    assert [time[-5:] for time in times_of(log)] == ["01:00", "01:30", "02:00", "03:00"]
    assert {time[:10] for time in times_of(log)} == {"2021-01-29"}


def test_a_pattern_reads_what_nothing_else_does(read):
    with pytest.raises(NextItemError, match="--time-format"):
        read(timed("2021年01月29日"))
    assert times_of(read(timed("2021年01月29日"), time_format="%Y年%m月%d日")) == ["2021-01-29T00:00:00"]


def test_unreadable_times_are_located_and_missing_ones_counted(read):
    log = timed("2021-01-29", "2021-01-30", "2021-01-31", "soon", "NULL")
    with pytest.raises(NextItemError, match=r"'soon' in row 4.*--max-bad-rows 0.2"):
        read(log)
    assert read(log, max_bad_rows=0.2).dropped == {"no time": 1, "unreadable time": 1}


def test_places_within_sessions_order_events_but_are_no_times(read):
    log = read(table("session,item,step", "7,b,2", "7,a,1", "3,c,1", "3,d,2"), time_col="step")
    assert (letters_of(log), log.sessions.times) == (["ab", "cd"], None)


def test_a_small_number_beside_a_date_is_a_question(read):
    with pytest.raises(NextItemError, match=r"'time' or 'date'.*--time-col"):
        read(timed("2021-01-29;35", header="date;time"))
