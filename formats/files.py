"""Reading and writing whole files."""

import os
import secrets
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import BinaryIO

from ..dialects.errors import Error, need

LARGEST_PROGRAM = 512 * 2**20


def read_text(path: Path) -> str:
    try:
        need(path.stat().st_size <= LARGEST_PROGRAM, f"a program may take at most {LARGEST_PROGRAM >> 20} MiB")
        with path.open("rb") as file:
            return decode_text(file.read(LARGEST_PROGRAM))
    except OSError as error:
        raise Error(f"cannot be read: {error.strerror}") from None


def decode_text(data: bytes) -> str:
    """UTF-8, or the UTF-16 that Windows shells write, with or without a byte-order mark and CRLF."""
    try:
        text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except UnicodeDecodeError:
        raise Error("it is not a text file, so it is neither a Paddle .json program nor MLIR") from None
    need(text.strip(), "the file is empty")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def write_files(writers: Mapping[Path, Callable[[BinaryIO], object]]) -> None:
    """Each file is written beside its target, and none takes its place until all are whole."""
    drafts = {path: path.parent / f".{secrets.token_hex(8)}.tmp" for path in writers}
    path = next(iter(writers))
    try:
        for path, write in writers.items():
            need(not path.exists() or path.is_file(), f"{path}: cannot be written: it is not a regular file")
            with drafts[path].open("xb") as file:
                write(file)
        for path, draft in drafts.items():
            os.replace(draft, path)
    except OSError as error:
        raise Error(f"{path}: cannot be written: {error.strerror}") from None
    finally:
        for draft in drafts.values():
            if os.path.lexists(draft):
                draft.unlink()
