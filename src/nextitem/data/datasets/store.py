"""Where a dataset's files are kept: finding, checking and downloading them."""

import gzip
import hashlib
import os
import sys
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from nextitem.core.errors import NextItemError
from nextitem.core.files import atomic_path
from nextitem.data.datasets.building import Parts

_HOST = "https://raw.githubusercontent.com"
_MOST_BYTES = 64 << 20  # the largest file has 5 MB
_PATIENCE = 30  # seconds


def sha256(path: Path) -> str:
    """Of the content, since two gzip files of one text differ."""
    with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@dataclass(frozen=True)
class File:
    path: str  # within the dataset's folder
    checksum: str | None = None
    origin: str | None = None  # on GitHub: owner/repository/commit/path
    digest: Callable[[Path], str] = sha256

    @property
    def url(self) -> str:
        return f"{os.environ.get('NEXTITEM_MIRROR', _HOST).rstrip('/')}/{self.origin}"

    def matches(self, path: Path) -> bool:
        try:
            return self.checksum is None or self.digest(path) == self.checksum
        except OSError, EOFError, ValueError, IndexError, zlib.error:
            return False


@dataclass(frozen=True)
class Edition:
    """One form in which a dataset comes. `build` takes the paths of `files`."""

    files: tuple[File, ...]
    build: Callable[..., Parts]
    note: str | None = None

    def paths(self, folder: Path) -> list[Path]:
        return [folder / file.path for file in self.files]


@dataclass(frozen=True)
class Dataset:
    name: str
    summary: str
    credit: str
    terms: str
    editions: tuple[Edition, ...]  # the first that is at hand is used, and the last can be downloaded

    @property
    def folders(self) -> list[Path]:
        """Where its files are looked for. Downloads go to the last."""
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "nextitem"
        own = os.environ.get("NEXTITEM_DATA")
        return [root / self.name for root in ([Path(own).expanduser()] if own else []) + [cache]]

    def find(self) -> tuple[Edition, Path] | None:
        places = ((edition, folder) for folder in self.folders for edition in self.editions)
        return next((place for place in places if all(map(os.path.isfile, place[0].paths(place[1])))), None)

    def fetch(self) -> tuple[Edition, Path]:
        """An edition whose checksums are right, and its folder. It is downloaded if none is at hand."""
        edition, folder = self.find() or (self.editions[-1], self.folders[-1])
        for file, path in zip(edition.files, edition.paths(folder), strict=True):
            if not os.path.isfile(path):
                print(f"Downloading {self.name}/{file.path}. Terms: {self.terms}.", file=sys.stderr)
                self._download(file, path)
            elif not file.matches(path):
                raise NextItemError(
                    f"{path} has the wrong checksum, so it is not {self.name}'s file. Delete it and run `nextitem "
                    f"datasets download {self.name}`. To use it as it is, give its path in place of the name."
                )
        return edition, folder

    def _download(self, file: File, path: Path) -> None:
        from http.client import HTTPException
        from urllib.request import urlopen

        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with urlopen(file.url, timeout=_PATIENCE) as response:
                content = response.read(_MOST_BYTES)
        except (OSError, HTTPException, ValueError) as error:
            problem = getattr(error, "reason", None) or error
            raise NextItemError(f"Cannot download {self.name}: {problem}. {self._by_hand()}") from None
        with atomic_path(path) as temporary:
            temporary.write_bytes(content)
            if not file.matches(temporary):
                raise NextItemError(f"{file.url} came with the wrong checksum, and was discarded. {self._by_hand()}")

    def _by_hand(self) -> str:
        moves = (f"  {file.url}\n    as {self.folders[0] / file.path}" for file in self.editions[-1].files)
        return "\n".join(["Save these files by hand (NEXTITEM_DATA can name another folder of datasets):", *moves])
