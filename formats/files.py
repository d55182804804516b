"""Reading and writing whole files."""

import json
import os
import secrets
import shutil
import sys
import time
from collections.abc import Callable, Generator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import IO, BinaryIO, TypeAlias

from ..dialects.errors import Error, need, printable

MAX_PROGRAM_BYTES = 512 * 2**20
MAX_MESSAGE_LENGTH = 1000
MAX_WAIT_SECONDS = 120  # seconds, for another save
Writer: TypeAlias = Callable[[BinaryIO], object]
_IS_SAVING = ContextVar("is_saving", default=False)  # a signal handler that saves would wait for its own thread


@contextmanager
def reading(place: object) -> Generator[None]:
    """Whatever stops a read becomes one plain line that names the file."""
    try:
        yield
    except Error as error:
        raise Error(f"{place}: {printable(str(error), MAX_MESSAGE_LENGTH)}") from error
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
    need(size <= MAX_PROGRAM_BYTES, f"a program may take at most {MAX_PROGRAM_BYTES >> 20} MiB")


def write_file(path: Path, write: Writer) -> None:
    """The file is written beside its place, and takes that place only when it is whole."""
    with _drafted(path, write) as draft:
        os.replace(draft, real(path))


def write_pair(program: Path, write_program: Writer, weights: Path, write_weights: Writer) -> None:
    """Replace two files that belong together, within `locked(program)`.

    Two renames are not atomic, so the old program goes first, and the new one comes last:

        m.json  m.pdiparams  .m.json.new  .m.pdiparams.new
        old     old          new          new
        -       old          new          new
        -       new          new          -
        new     new          -            -

    No reader, Paddle included, can meet a program with other weights. If the process dies between two rows, the
    new pair is whole on the disk, and `finish_pair` puts it in place.
    """
    with _drafted(weights, write_weights) as new_weights, _drafted(program, write_program) as new_program:
        _waiting(program).unlink(missing_ok=True)
        try:
            os.replace(new_weights, _waiting(weights))
            os.replace(new_program, _waiting(program))
            real(program).unlink(missing_ok=True)
            finish_pair(program, weights)
        except BaseException:  # Ctrl-C too
            finish_pair(program, weights)
            _waiting(program).unlink(missing_ok=True)
            _waiting(weights).unlink(missing_ok=True)
            raise


def is_half_saved(program: Path) -> bool:
    return os.path.exists(_waiting(program)) and not os.path.exists(program)


def half_saved_in(folder: Path) -> list[Path]:
    programs = (folder / file.name[1:].removesuffix(".new") for file in folder.glob(".?*.new"))
    return list(filter(is_half_saved, programs))


def finish_pair(program: Path, weights: Path) -> None:
    """The last steps of `write_pair`, if they are still to be done."""
    if is_half_saved(program):
        with _writing(program):
            if _waiting(weights).exists():
                os.replace(_waiting(weights), real(weights))
            os.replace(_waiting(program), real(program))


def real(path: Path) -> Path:
    """Where a link leads. Writing there leaves the link a link."""
    if not os.path.islink(path):
        return path
    return Path(os.path.realpath(path))


def _waiting(path: Path) -> Path:
    return real(path).parent / f".{real(path).name}.new"


@contextmanager
def locked(path: Path) -> Generator[None]:
    """Saves into one folder take turns. The system frees the lock if its process dies."""
    need(not _IS_SAVING.get(), f"{path}: cannot be written while this thread is in the middle of another save")
    with ExitStack() as stack:
        stack.callback(_IS_SAVING.reset, _IS_SAVING.set(True))
        if sys.platform != "win32":
            with _writing(path):
                folder = os.open(real(path).parent, os.O_RDONLY)
            stack.callback(os.close, folder)
            deadline = time.monotonic() + MAX_WAIT_SECONDS
            while _is_taken(folder):
                need(time.monotonic() < deadline, f"{path}: another save has held its folder for {MAX_WAIT_SECONDS} s")
                time.sleep(0.01)
        yield


def _is_taken(folder: int) -> bool:
    import fcntl  # which Windows lacks

    try:
        fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)  # any other comes from a file system that has no locks
    return False


@contextmanager
def _drafted(path: Path, write: Writer) -> Generator[Path]:
    """A whole, temporary file beside `path`, with its permissions."""
    draft = real(path).parent / f".{secrets.token_hex(8)}.tmp"
    try:
        with _writing(path):
            with draft.open("xb") as file:
                if path.exists():
                    need(path.is_file(), f"{path}: cannot be written: it is not a regular file")
                    need(path.stat().st_mode & 0o222, f"{path}: cannot be written: it is read-only")
                    shutil.copymode(path, draft)
                write(file)
                file.flush()
                os.fsync(file.fileno())
            yield draft
    finally:
        if os.path.lexists(draft):
            draft.unlink()


@contextmanager
def _writing(path: Path) -> Generator[None]:
    try:
        yield
    except OSError as error:
        raise Error(f"{path}: cannot be written: {error.strerror}") from None
