"""Users' own models. Only what the user has installed or named is ever imported."""

import hashlib
import os
import re
import sys
import uuid
from functools import cache
from importlib import import_module, metadata, util
from pathlib import Path
from typing import NamedTuple

from nextitem.core.errors import NextItemError

VARIABLE = "NEXTITEM_PLUGINS"  # files or modules to import, which worker processes inherit
GROUP = "nextitem.models"


class Plugin(NamedTuple):
    model: type
    origin: str  # in words, for whoever lacks it
    checksum: str  # of its code, so that runs from before an edit are not used again
    portable: bool  # whether another process finds it too


_registered: dict[str, Plugin] = {}
_importing: list[str] = []


def add(name: str, model: type) -> None:
    module = model.__module__
    file = getattr(sys.modules.get(module), "__file__", None)
    origin = f"the file {Path(file).name}" if file else "a notebook or an interactive session"
    if file and "." in module:
        origin = f"the module {module}"
    _registered[name] = Plugin(model, origin, _checksum(module), portable=bool(_importing))


def names() -> list[str]:
    _import_named()
    return list(dict.fromkeys([*_registered, *_installed()]))


def find(name: str) -> Plugin | None:
    _import_named()
    if name not in _registered and (entry := _installed().get(name)):
        package = f"the package {entry.dist.name}" if entry.dist else entry.module
        try:
            model = entry.load()
        except (ImportError, AttributeError) as error:
            raise NextItemError(f"Cannot load the model {name} from {package}: {error}. Reinstall it.") from error
        _registered[name] = Plugin(model, package, _checksum(model.__module__), portable=True)
    return _registered.get(name)


def use(sources: list[str]) -> None:
    """Imports these files or modules, here and in the processes that this one starts."""
    placed = (os.path.abspath(source) if source.endswith(".py") else source for source in sources)
    os.environ[VARIABLE] = os.pathsep.join([*_named(), *placed])
    _import_named()


@cache
def _installed() -> dict[str, metadata.EntryPoint]:
    return {entry.name.lower(): entry for entry in metadata.entry_points(group=GROUP)}


def _named() -> list[str]:
    return list(filter(None, os.environ.get(VARIABLE, "").split(os.pathsep)))


def _import_named() -> None:
    for source in _named():
        if source not in _importing:
            _importing.append(source)
            try:
                _import(source)
            finally:
                _importing.pop()


@cache
def _import(source: str) -> None:
    """A fault inside the user's code keeps its traceback, which they need."""
    if not source.endswith(".py"):
        if not re.fullmatch(r"\w+(\.\w+)*", source) or not util.find_spec(source.partition(".")[0]):
            raise NextItemError(f"The plug-in {source!r} is neither a .py file nor an installed module. Check it.")
        import_module(source)
        return
    if not os.path.isfile(source):
        raise NextItemError(f"There is no plug-in file {source}. Check --plugin and {VARIABLE}.")
    name = f"nextitem_plugin_{uuid.uuid4().hex}"  # its own name might hide a library
    spec = util.spec_from_file_location(name, source)
    assert spec is not None
    assert spec.loader is not None
    sys.modules[name] = util.module_from_spec(spec)
    sys.path.append(str(Path(source).resolve().parent))  # for the files beside it
    spec.loader.exec_module(sys.modules[name])


def _checksum(module: str) -> str:
    """Of a module's file, or of its whole package. Code with no file counts as new each time that it is registered."""
    top = sys.modules.get(module.partition(".")[0])
    files = [path for folder in getattr(top, "__path__", []) for path in sorted(Path(folder).rglob("*.py"))]
    files = files or [Path(getattr(top, "__file__", None) or "")]
    code = [path.read_bytes() for path in files if path.is_file()] or [uuid.uuid4().bytes]
    return hashlib.sha256(b"\0".join(code)).hexdigest()[:16]
