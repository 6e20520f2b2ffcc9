import random
from contextlib import suppress

import pyarrow as pa
import pytest

from nextitem import NextItemError
from nextitem.data.filters import condition
from nextitem.data.options import ReadOptions
from nextitem.data.sources import open_table
from tests.data.views import letters_of, table

ROWS = {
    "item": ["a", "b", "c", "d"],
    "Quantity": ["10", "9", "-1", None],
    "Unit Price": ["1,5", "€20", "1,200.50", "3"],
    "country": ["France", "Spain", " France ", "Côte d'Ivoire"],
    "bot": ["true", "False", "0", ""],
}


@pytest.fixture(scope="module")
def kept():
    with open_table(pa.table(ROWS), ReadOptions()) as rows:
        yield lambda text: "".join(
            item for (item,) in rows.work.rows(f"SELECT item FROM ({rows.query}) WHERE {condition(rows, text)}")
        )


@pytest.mark.parametrize(
    ("expression", "items"),
    [
        ("quantity > 0", "ab"),
        ("quantity > 9", "a"),
        ("quantity == -1 or quantity is null", "cd"),
        ("quantity BETWEEN -1 AND 9", "bc"),
        ('"Unit Price" < 2.5', "a"),
        ("unit_price * quantity > 100", "b"),
        ("quantity > unit_price", "a"),
        ("country = 'France' AND NOT item IN ('a', 'b')", "c"),
        ("country NOT IN ('France', 'Côte d''Ivoire')", "b"),
        ("lower(country) LIKE 'fr%'", "ac"),
        ("item != 'a' and country NOT LIKE 'F%'", "bd"),
        ("NOT bot", "bc"),
        ("bot = true", "a"),
    ],
)
def test_a_filter_compares_numbers_as_numbers_and_text_as_text(kept, expression, items):
    assert kept(expression) == items


@pytest.mark.parametrize(
    "expression",
    [
        "quantity >",
        "true; DROP TABLE frame",
        "true UNION SELECT 1",
        "true ORDER BY 1",
        "item IN (SELECT content FROM read_text('log.csv'))",
        "current_setting('threads') > 0",
        "length(repeat(item, 1000000000)) > 0",
        "quantity" + " + 1" * 60 + " > 0",
        "quantity > 0 OR " * 2000 + "true",
    ],
    ids=lambda expression: expression[:30],
)
def test_anything_but_a_condition_on_the_row_is_refused(kept, expression):
    with pytest.raises(NextItemError, match="Cannot use the filter"):
        kept(expression)


def test_an_unknown_column_gets_the_nearest_name(kept):
    with pytest.raises(NextItemError, match="Did you mean 'Quantity'"):
        kept("quantiy > 0")


def test_random_expressions_run_or_are_refused(kept):
    atoms = ["quantity", "country", "bot", "1", "-2.5", "1e400", "'a'", "''''", "true", "null", "*", "[1]", "?", "a.b"]
    forms = ["{} > {}", "{} = {}", "{} AND {}", "{} + {}", "{} % {}", "{} IN ({})", "{} LIKE {}", "abs({}) -- {}"]
    forms += ["NOT {} IS NULL OR {}", "{}::INT < {}", "contains({}, {})", "{} BETWEEN {} AND 3", "lower({}).{}"]
    rng, ran = random.Random(0), 0

    def expression(depth):
        return rng.choice(forms).format(*(f"({expression(depth - 1)})" for _ in "ab")) if depth else rng.choice(atoms)

    for _ in range(300):
        with suppress(NextItemError):
            assert set(kept(expression(rng.randint(1, 2)))) <= set("abcd")
            ran += 1
    assert ran > 30


def test_a_remembered_filter_applies_to_later_logs_that_have_its_column(read):
    layout = read(table("session,item,quantity", "1,a,1"), filter="quantity > 0").layout
    assert letters_of(read(table("session,item,quantity", "1,a,-1", "1,b,2"), like=layout)) == ["b"]
    other = read(table("session,item", "1,a"), like=layout)
    assert (letters_of(other), "was not applied" in other.messages[0]) == (["a"], True)
