"""The operator's model and catalogue files, and the private copies that are served."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from nextitem.core.errors import NextItemError
from nextitem.model_file import version_of
from nextitem.recommender import load
from nextitem.server.served import Served


class Source:
    def __init__(self, model: str | os.PathLike[str], catalogue: str | None, scratch: Path) -> None:
        self._model, self._catalogue, self._scratch = Path(model), catalogue, scratch
        self._tried = self._seen = self._signature()

    def has_changed(self) -> bool:
        """True once for each change, when two looks in a row agree, so that a file being copied is left to finish."""
        before, self._seen = self._seen, self._signature()
        if self._seen != before or self._seen == self._tried:
            return False
        self._tried = self._seen
        return True

    @contextmanager
    def snapshot(self) -> Iterator[tuple[Served, Path]]:
        """The model, and a file for the workers to map meanwhile.

        It is a copy, because `cp` onto a mapped file would crash whoever reads it.
        """
        copy = self._scratch / f"{uuid.uuid4().hex}.nxt"
        try:
            version_of(self._model)
            written = self._model.stat().st_mtime
            shutil.copyfile(self._model, copy)
            if self._catalogue is not None:
                from nextitem.workflow.restocking import restock

                restock(load(copy), self._catalogue).save(copy)
            served = Served.load(copy, written)
        except (NextItemError, OSError) as error:
            copy.unlink(missing_ok=True)
            raise NextItemError(str(error).replace(str(copy), str(self._model))) from None
        except BaseException:
            copy.unlink(missing_ok=True)
            raise
        try:
            yield served, copy
        finally:
            copy.unlink()

    def _signature(self) -> list[tuple[int, ...] | None]:
        return [_signature(path) for path in (self._model, self._catalogue) if path is not None]


def _signature(path: str | Path) -> tuple[int, ...] | None:
    try:
        facts = os.stat(path)
    except OSError:
        return None
    return facts.st_ino, facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns
