"""The model file: safetensors, whose metadata holds a version, a checksum and a JSON manifest."""

import hashlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import save_file

from nextitem.core.errors import NextItemError
from nextitem.core.files import atomic_path
from nextitem.core.scorer import State

FORMAT_VERSION = 2  # which adds an optional index and two settings to 1, so files of that open as they are
_FORMAT = "nextitem"
_MAX_HEADER_BYTES = 100_000_000
_KINDS = {"F": "f", "I": "i", "U": "u"}


def write_state(state: State, path: str | os.PathLike[str]) -> None:
    arrays = {name: np.require(array, requirements="C") for name, array in _arrays(state)}
    manifest = json.dumps(_manifest(state), allow_nan=False)
    # One entry, because safetensors writes several in random order, and one model should always give the same bytes.
    metadata = {_FORMAT: f"{FORMAT_VERSION} {_checksum(manifest, arrays)} {manifest}"}
    with atomic_path(path) as temporary:
        try:
            save_file(arrays, temporary, metadata)
        except SafetensorError as error:
            raise OSError(str(error)) from error


def read_state(path: str | os.PathLike[str]) -> State:
    """The arrays are copy-on-write maps of the file, so processes that load one model share its memory."""
    header, body = _open(Path(path))
    try:
        version, checksum, manifest = header.pop("__metadata__")[_FORMAT].split(" ", 2)
        if int(version) > FORMAT_VERSION:
            raise NextItemError(
                f"{path} was written by a newer release (file format {version}, and this one reads up to "
                f"{FORMAT_VERSION}). Upgrade nextitem."
            )
        arrays = {
            name: body[slice(*entry["data_offsets"])].view(_dtype(entry["dtype"])).reshape(entry["shape"])
            for name, entry in header.items()
        }
        end = max(entry["data_offsets"][1] for entry in header.values())
        if end != len(body) or int(version) < 1:
            raise ValueError
        if _checksum(manifest, arrays) != checksum:
            raise _damaged(path, "its checksum does not match")
        return _state(json.loads(manifest), arrays)
    except NextItemError:
        raise
    except (AttributeError, KeyError, ValueError, TypeError) as error:
        raise _damaged(path, "it is cut short, or its header does not describe its contents") from error


def version_of(path: str | os.PathLike[str]) -> str:
    """The start of the file's checksum, so one model has one version on every machine. Nothing is verified."""
    header, _ = _open(Path(path))
    try:
        return header["__metadata__"][_FORMAT].split(" ", 2)[1][:12]
    except (AttributeError, LookupError, TypeError) as error:
        raise _damaged(path, "its header does not describe its contents") from error


def _open(path: Path) -> tuple[dict[str, Any], np.ndarray]:
    try:
        with path.open("rb") as file:
            length = int.from_bytes(file.read(8), "little")
            text = file.read(length) if length <= _MAX_HEADER_BYTES else b""
            if f'"{_FORMAT}":'.encode() not in text:
                raise NextItemError(
                    f"{path} is not a nextitem model file, or its start is damaged. "
                    "Give the file that `nextitem train --out` wrote."
                )
            return json.loads(text), np.memmap(file, np.uint8, "c").view(np.ndarray)[8 + length :]
    except NextItemError:
        raise
    except OSError as error:
        raise NextItemError(
            f"Cannot read the model file {path}: {error.strerror}. Check the path, or make one with `nextitem train`."
        ) from error
    except (ValueError, RecursionError) as error:
        raise _damaged(path, "its header is cut short or garbled") from error


def _damaged(path: str | os.PathLike[str], cause: str) -> NextItemError:
    return NextItemError(f"The model file {path} is damaged: {cause}. Copy it again, or train the model again.")


def _dtype(code: str) -> np.dtype:
    return np.dtype(bool if code == "BOOL" else f"<{_KINDS[code[:1]]}{int(code[1:]) // 8}")


def _checksum(manifest: str, arrays: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256(manifest.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name}{array.dtype.str}{array.shape}".encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def _arrays(state: State, prefix: str = "") -> Iterator[tuple[str, np.ndarray]]:
    yield from ((prefix + name, array) for name, array in state.arrays.items())
    for name, part in state.parts.items():
        yield from _arrays(part, f"{prefix}{name}/")


def _manifest(state: State) -> dict[str, Any]:
    parts = {name: _manifest(part) for name, part in state.parts.items()}
    return {"values": state.values, "arrays": list(state.arrays), "parts": parts}


def _state(manifest: dict[str, Any], arrays: dict[str, np.ndarray], prefix: str = "") -> State:
    return State(
        manifest["values"],
        {name: arrays[prefix + name] for name in manifest["arrays"]},
        {name: _state(part, arrays, f"{prefix}{name}/") for name, part in manifest["parts"].items()},
    )
