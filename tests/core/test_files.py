import errno

import pytest

from nextitem.core.errors import NextItemError
from nextitem.core.files import atomic_path


def write(path, failure=None):
    with atomic_path(path) as temporary:
        temporary.write_text("new")
        if failure:
            raise failure


@pytest.fixture
def old(tmp_path):
    path = tmp_path / "shop.nxt"
    path.write_text("old")
    return path


def test_a_file_is_replaced_and_keeps_its_mode(old):
    old.chmod(0o640)
    write(old)
    assert (old.read_text(), old.stat().st_mode & 0o777, list(old.parent.iterdir())) == ("new", 0o640, [old])


@pytest.mark.parametrize(
    ("failure", "raised"), [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(errno.ENOSPC, "Full"), NextItemError)]
)
def test_a_failure_leaves_the_old_file_and_nothing_else(old, failure, raised):
    with pytest.raises(raised):
        write(old, failure)
    assert (old.read_text(), list(old.parent.iterdir())) == ("old", [old])


def test_a_link_is_written_through(old):
    link = old.with_name("current.nxt")
    link.symlink_to(old)
    write(link)
    assert (link.is_symlink(), old.read_text()) == (True, "new")


@pytest.mark.parametrize(("name", "message"), [(".", "it is a folder"), ("missing/shop.nxt", "there is no folder")])
def test_a_bad_destination_is_refused(tmp_path, name, message):
    with pytest.raises(NextItemError, match=message):
        write(tmp_path / name)
