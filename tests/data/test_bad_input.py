import gzip
import random
from contextlib import suppress

import pytest

import nextitem
from nextitem import NextItemError
from tests.data.views import clicks, letters_of, table

GOOD = [f"{row // 3},item{row},{1_700_000_000 + row}" for row in range(300)]


def with_lines(**lines):
    rows = list(GOOD)
    for name, line in lines.items():
        rows[int(name.removeprefix("line")) - 2] = line
    return table("session,item,ts", *rows)


def test_a_few_malformed_rows_are_counted_and_located(read):
    log = read(with_lines(line5="1,a", line200="1,a,1700000000,extra"))
    assert (log.dropped, len(log.sessions.items)) == ({"malformed row": 2}, 298)
    assert "line 5: too few fields" in log.messages[0]
    assert "line 200: too many fields" in log.messages[0]


def test_over_one_per_cent_of_malformed_rows_stop_the_run_unless_allowed(read):
    content = with_lines(line5="x", line6="x", line7="x", line8="x")
    with pytest.raises(NextItemError, match=r"4 of 300 rows.*line 5.*--max-bad-rows 0.02"):
        read(content)
    assert read(content, max_bad_rows=0.02).dropped == {"malformed row": 4}


def test_every_line_that_an_unclosed_quote_swallows_is_counted(read):
    content = with_lines(line250='1,"a,1700000000')
    with pytest.raises(NextItemError, match="line 250"):
        read(content)
    log = read(content, max_bad_rows=1)
    assert len(log.sessions.items) + log.dropped["malformed row"] == 300


def test_two_stray_quotes_do_not_become_one_long_item(read):
    with pytest.raises(NextItemError, match="stray quote"):
        read(with_lines(line10='1,"a,1700000000', line20='1,b",1700000000'))


def test_a_broken_json_line_is_counted_and_located(read):
    lines = ['{"session": 1, "item": "a"}'] * 200
    log = read("\n".join([*lines, '{"session": 1, "it', *lines]))
    assert (log.dropped, len(log.sessions.items)) == ({"malformed row": 1}, 400)
    assert "line 201" in log.messages[0]


def test_every_dropped_row_is_counted_under_its_reason(read):
    rows = ["1,a,1", ",,", "1,,1", ",b,1", "session,item,qty", "1,c,-1", "1,POST,1", "1,d,1", "Total,7,4"]
    log = read(table("session,item,qty", *rows), filter="qty > 0", ignore_items="POST")
    reasons = ["empty row", "no item", "no session or user", "repeated header", "row of totals", "filter"]
    assert (letters_of(log), log.dropped) == (["ad"], dict.fromkeys([*reasons, "ignored item"], 1))


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "is empty"),
        ("session,item\n", {}, "no events"),
        ("session,thing\n1,a\n", {}, "--item-col.*'thing'"),
        ("item,colour\na,red\n", {}, "--session-col or --user-col"),
        (clicks("ab"), {"item_col": "itme_id"}, "Did you mean 'item_id'"),
        (clicks("ab"), {"item_column": "item_id"}, "Did you mean 'item_col'"),
        (clicks("ab"), {"gap": "30"}, "such as 90s"),
        (clicks("ab"), {"encoding": "klingon"}, "--encoding"),
        (clicks("ab"), {"query": "SELECT 1"}, "--filter"),
        (clicks("ab"), {"filter": "item_id = 'z'"}, r"2 rows.*filter: 2.*Loosen --filter"),
        (gzip.compress(clicks(range(999)).encode())[:-30], {}, "Cannot"),
        (b"PAR1" + bytes(50), {}, "Cannot read"),
        (b"\xd0\xcf\x11\xe0" + bytes(600), {}, "workbook"),
        (bytes(range(256)) * 4, {}, "not text"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_bad_input_names_its_cause(read, content, options, message):
    with pytest.raises(NextItemError, match=message):
        read(content, **options)


def test_a_source_that_is_not_there(tmp_path):
    for source, message in [(tmp_path / "no.csv", "no file"), (tmp_path, "holds no"), (7, "Give a path")]:
        with pytest.raises(NextItemError, match=message):
            nextitem.read(source)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: "session,item\n1," + "a" * (3 << 20), "line of over 2 MB"),
        (lambda: gzip.compress(b"a" * (17 << 20), 1), "line of over 16 MB"),
        (lambda: "session,item," + ",".join(f"c{n}" for n in range(2500)) + "\n", "2,000 columns"),
        (lambda: '{"item": ' + "[" * 100_000, "nested over 50"),
        (lambda: '{"session": 1, "item": "' + "a" * (17 << 20) + '"}\n', "16 MB"),
    ],
)
def test_input_past_a_limit_is_refused(read, make, message):
    with pytest.raises(NextItemError, match=message):
        read(make())


def test_a_long_field_within_the_limit_is_read(read):
    content = table("session,item,review", "1,a," + "x" * 1_000_000, '1,b,"' + "y" * 500_000 + '"')
    assert letters_of(read(content)) == ["ab"]


SEEDS = [
    'Report\n\nsession;item;date;time;price;title\n1;a;29.01.2021;07:01;1,5;"x;y"\n1;b;30.01.2021;07:02;2;z\n',
    "1,2021-01-29T07:01:00Z,7,view\n1,2021-01-29T07:02:00Z,8,buy\n",
    '{"session": 1, "events": [{"aid": 1, "ts": 1659304800025}, {"aid": 2, "ts": 1659304900025}]}\n' * 2,
    "1 2 3\n4 5\n",
]
PIECES = [*"\"',;\t\n\r\0\\ []{}:.-+%#é", "::", "1e999", "9" * 30, "\ufeff", "item", "session", "null", "''", "\x1f"]


@pytest.mark.parametrize("seed", SEEDS, ids=["spreadsheet", "no header", "json", "lists"])
def test_a_damaged_file_is_read_or_refused_but_never_crashes(write, seed):
    rng, read_well = random.Random(0), 0
    for _ in range(40):
        content = seed
        for _ in range(rng.randint(1, 3)):
            place = rng.randrange(len(content))
            content = content[:place] + rng.choice(PIECES) + content[place + rng.choice([0, 1, 5]) :]
        with suppress(NextItemError):
            report = nextitem.inspect(write(content), max_bad_rows=0.6)
            assert "\0" not in repr(report)
            read_well += 1
    assert read_well > 5
