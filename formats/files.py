"""Reading and writing whole files."""

import json
import os
import secrets
import shutil
from collections.abc import Callable, Generator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, BinaryIO

from ..dialects.errors import Error, need, plain

LARGEST_PROGRAM = 512 * 2**20
LONGEST_MESSAGE = 1000


@contextmanager
def reading(place: object) -> Generator[None]:
    """Whatever stops a read becomes one plain line that names the file."""
    try:
        yield
    except Error as error:
        raise Error(f"{place}: {plain(str(error), LONGEST_MESSAGE)}") from error
    except OSError as error:
        raise Error(f"{place}: cannot be read: {error.strerror or error}") from None
    except RecursionError:
        raise Error(f"{place}: it is nested too deeply") from None
    except MemoryError:
        raise Error(f"{place}: it does not fit in memory") from None


def read_text(path: Path) -> str:
    with path.open("rb") as file:
        _need_size(path.stat().st_size)
        return read_stream(file)


def read_stream(file: IO[bytes]) -> str:
    """UTF-8, or the UTF-16 that Windows shells write, with or without a byte-order mark and CRLF."""
    data = bytearray()
    while chunk := file.read(2**20):  # a pipe does not say how long it is
        data += chunk
        _need_size(len(data))
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        text = "\0"
    need("\0" not in text, "it is not UTF-8 or UTF-16 text, so it is neither a Paddle .json program nor MLIR")
    need(text.strip(), "the file is empty")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _need_size(size: int) -> None:
    need(size <= LARGEST_PROGRAM, f"a program may take at most {LARGEST_PROGRAM >> 20} MiB")


def write_files(writers: Mapping[Path, Callable[[BinaryIO], object]]) -> None:
    """Each file is written beside its target, and none takes its place until all are whole."""
    targets = {path: Path(os.path.realpath(path)) for path in writers}  # a link stays a link
    drafts = {path: target.parent / f".{secrets.token_hex(8)}.tmp" for path, target in targets.items()}
    path = next(iter(writers))
    try:
        for path, write in writers.items():
            with drafts[path].open("xb") as file:
                if path.exists():
                    need(path.is_file(), f"{path}: cannot be written: it is not a regular file")
                    need(path.stat().st_mode & 0o222, f"{path}: cannot be written: it is read-only")
                    shutil.copymode(path, drafts[path])
                write(file)
                file.flush()
                os.fsync(file.fileno())
        for path, draft in drafts.items():
            os.replace(draft, targets[path])
    except OSError as error:
        raise Error(f"{path}: cannot be written: {error.strerror}") from None
    finally:
        for draft in drafts.values():
            if os.path.lexists(draft):
                draft.unlink()
