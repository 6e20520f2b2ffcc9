import pytest

from nextitem.core.errors import NextItemError
from nextitem.core.threads import limit_threads, over_rows, thread_limit


@pytest.mark.parametrize("rows", [0, 1, 64, 1001])
@pytest.mark.parametrize("threads", [1, 3])
def test_every_row_is_worked_on_once_within_the_limit(rows, threads):
    ranges, before = [], thread_limit()
    with limit_threads(threads):
        over_rows(lambda start, stop: ranges.append(range(start, stop)), rows)
    assert sorted(row for part in ranges for row in part) == list(range(rows))
    assert len(ranges) <= threads
    assert thread_limit() == before


def test_an_error_in_a_thread_reaches_the_caller():
    with limit_threads(2), pytest.raises(ZeroDivisionError):
        over_rows(lambda start, stop: 1 / start, 1000)


def test_no_threads_is_refused():
    with pytest.raises(NextItemError, match="1 or more"), limit_threads(0):
        pass
