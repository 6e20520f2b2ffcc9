"""From a file's bytes to the UTF-8 text, with one kind of line end, that DuckDB reads."""

import lzma
import zipfile
import zlib
from pathlib import Path
from typing import IO, NamedTuple

import pyarrow as pa

from nextitem.core.errors import NextItemError
from nextitem.data.sql import Workspace

MAX_LINE_BYTES = 2 << 20
MAX_JSON_BYTES = 16 << 20
_HEAD_CHARACTERS = 1 << 16
_USUAL_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_CODECS = {b"\x1f\x8b": "gzip", b"BZh": "bz2", b"\x28\xb5\x2f\xfd": "zstd", b"\xfd7zXZ": "xz", b"PK\3\4": "zip"}


class TextFile(NamedTuple):
    path: Path
    name: str  # as the user knows it
    head: str  # its first whole lines

    def first_quotes(self) -> str:
        """Some whole lines, from the first that holds a double quote."""
        with self.path.open("rb") as file:
            while block := file.read(1 << 18) + file.readline(MAX_LINE_BYTES):
                if (place := block.find(b'"')) >= 0:
                    lines = block[block.rfind(b"\n", 0, place) + 1 :][:_HEAD_CHARACTERS]
                    return lines.decode("utf-8-sig", "replace")
        return ""


def decompressed(work: Workspace, path: Path, name: str) -> Path:
    with path.open("rb") as file:
        magic = file.read(8)
    codec = next((codec for start, codec in _CODECS.items() if magic.startswith(start)), None)
    if codec is None:
        return path
    copy = work.new_file()
    try:
        with _unpacking(path, name, codec) as source, copy.open("wb") as sink:
            while block := source.read(MAX_JSON_BYTES):
                # A small archive can unpack to terabytes of one byte.
                if len(block) == MAX_JSON_BYTES and b"\n" not in block and b"}" not in block:
                    raise _long_line(name, MAX_JSON_BYTES)
                sink.write(block)
    except (lzma.LZMAError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise NextItemError(f"Cannot unpack {name}: {error}. Copy or export it again.") from None
    return copy


def plain(work: Workspace, path: Path, name: str, encoding: str | None) -> TextFile | None:
    """The file itself if it will do, or else a converted copy. None if it holds only white space."""
    evidence, line_ends = _survey(path, name)
    encoding = encoding or _encoding(evidence, name)
    try:
        if encoding not in ("ascii", "utf_8") or len(line_ends) > 1:
            with path.open(encoding=encoding) as source, (path := work.new_file()).open("w", encoding="utf-8") as sink:
                while block := source.read(MAX_LINE_BYTES):
                    sink.write(block)
    except (UnicodeError, LookupError) as error:
        raise NextItemError(f"Cannot read {name} as {encoding}: {error}. Name its encoding with --encoding.") from None
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        head = file.read(_HEAD_CHARACTERS) + file.readline(MAX_LINE_BYTES)
    if "\0" in head[:8]:
        raise NextItemError(f"{name} is not text, or is UTF-16 with no mark. Name its encoding with --encoding.")
    return TextFile(path, name, head) if head.strip() else None


def _unpacking(path: Path, name: str, codec: str) -> IO[bytes]:
    if codec == "xz":
        return lzma.open(path)
    if codec != "zip":
        return pa.input_stream(path, compression=codec)
    with zipfile.ZipFile(path) as archive:
        members = [member for member in archive.namelist() if not member.endswith("/") and "__MACOSX" not in member]
        if len(members) != 1:
            raise NextItemError(f"{name} holds {len(members)} files. Unpack it, and name the log among them.")
        return archive.open(members[0])


def _survey(path: Path, name: str) -> tuple[bytes, set[bytes]]:
    """The first lines that are not ASCII, which may come late, and the kinds of line end."""
    evidence, line_ends = b"", set()
    with path.open("rb") as file:
        first = file.read(64).lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n")[:1]
        limit = MAX_JSON_BYTES if first == b"{" else MAX_LINE_BYTES
        file.seek(0)
        while block := file.read(1 << 18):
            rest = file.readline(limit)
            if len(rest) == limit and b"\r" not in rest and first != b"[":  # an array may well be on one line
                raise _long_line(name, limit)
            block += rest
            if not evidence and not block.isascii():
                evidence = block + file.read(len(block) % 2 * (b"\0" in block[:4]))  # whole characters of UTF-16
            if b"\r" not in block:
                line_ends |= {b"\n"} if b"\n" in block else set()
            else:
                paired = block.count(b"\r\n")
                line_ends |= {b"\r\n"} if block.count(b"\r") == paired == block.count(b"\n") else {b"\r", b"\n"}
    return evidence, line_ends


def _encoding(evidence: bytes, name: str) -> str:
    if not evidence:
        return "ascii"
    from charset_normalizer import from_bytes

    # Left to rank them itself, the library reads a short UTF-8 file with a euro sign as Windows-1252.
    found = from_bytes(evidence, cp_isolation=_USUAL_ENCODINGS, threshold=100)
    if not found:
        raise NextItemError(
            f"{name} is not text in UTF-8, UTF-16 or Windows-1252, nor Parquet, xlsx or a database. "
            "If it is text, name its encoding with --encoding."
        )
    return min((match.encoding for match in found), key=_USUAL_ENCODINGS.index)


def _long_line(name: str, limit: int) -> NextItemError:
    return NextItemError(f"{name} has a line of over {limit >> 20} MB. Check that it is a log of events.")
