"""Compiled code on disk, so that a later process need not compile it again.

An entry is a pickle behind the SHA-256 of its key and its bytes, so one that is damaged or renamed is not loaded. It
holds machine code, and so is read only from a folder that no other user can write to.
"""

import hashlib
import io
import os
import pickle
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import BinaryIO, TypeVar

import llvmlite
import numpy as np
from llvmlite import binding
from xdsl.ir import IRNode

from ..dialects import pd
from ..dialects.core.schema import Schema
from ..dialects.errors import Error
from ..formats.files import write_file
from .graph.views import POSITIONS

T = TypeVar("T")
VARIABLE = "XDSL_PADDLE_CACHE"
MAX_BYTES = 2**28
SUFFIX = ".pdx"
_SOURCES = ("dialects", "interp", "lowering", "native")  # all that the compiled code follows from
_DIGEST_BYTES = hashlib.sha256().digest_size


class _NotStorable(Exception):
    """It holds an op that another process could not find by name."""


class _Pickler(pickle.Pickler):
    def persistent_id(self, obj: object) -> str | None:
        if obj is POSITIONS:
            return ""
        if isinstance(obj, IRNode):
            raise _NotStorable
        if isinstance(obj, Schema):
            if pd.OPS.get(obj.name) is not obj:
                raise _NotStorable
            return obj.name
        return None


class _Unpickler(pickle.Unpickler):
    def persistent_load(self, pid: str) -> object:
        if not pid:
            return POSITIONS
        return pd.OPS[pid]


def folder() -> Path | None:
    """The cache's folder, or None if the cache is turned off or has no private place."""
    named = os.environ.get(VARIABLE)
    if named is not None and named.lower() in ("", "off", "0"):
        return None
    if not hasattr(os, "getuid"):  # so a folder's owner cannot be checked
        return None
    with suppress(OSError, RuntimeError):  # the second if there is no home
        path = Path(named or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "xdsl-paddle")).expanduser()
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = path.stat()
        if status.st_uid == os.getuid() and not status.st_mode & 0o022:
            return path
    return None


@cache
def _version() -> bytes:
    """A digest of our dependencies' versions and our source, which a checkout changes with no new version number."""
    digest = hashlib.sha256(repr((llvmlite.__version__, binding.llvm_version_info, np.__version__)).encode())
    for path in sorted(path for name in _SOURCES for path in (Path(__file__).parents[1] / name).rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.digest()


def cached(key: Callable[[], str], build: Callable[[], T]) -> T:
    """What `build` gives, now or when it last ran for this key. A cache that cannot be used is passed over."""
    if (place := folder()) is None:
        return build()
    name = hashlib.sha256(_version() + key().encode()).hexdigest()
    path = place / f"{name}{SUFFIX}"
    with suppress(OSError):
        stored = path.read_bytes()
        if stored[:_DIGEST_BYTES] == _seal(name, data := stored[_DIGEST_BYTES:]):
            with suppress(OSError):
                path.touch()  # those that were used least recently go first
            return _Unpickler(io.BytesIO(data)).load()
    value = build()
    with suppress(Error, OSError, RecursionError, _NotStorable):
        _Pickler(written := io.BytesIO()).dump(value)
        _write(path, _seal(name, written.getvalue()) + written.getvalue())
        _evict(place)
    return value


def _seal(name: str, data: bytes) -> bytes:
    return hashlib.sha256(name.encode() + data).digest()


def _write(path: Path, data: bytes) -> None:
    def write(file: BinaryIO) -> None:
        os.chmod(file.name, 0o600)  # it holds the program's constants
        file.write(data)

    write_file(path, write)


def _evict(place: Path) -> None:
    entries = [(entry.stat(), entry.path) for entry in os.scandir(place) if entry.name.endswith(SUFFIX)]
    total = 0
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
        total += status.st_size
        if total > MAX_BYTES:
            os.unlink(path)
