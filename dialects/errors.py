"""The one exception that bad input raises."""

from collections.abc import Generator, Iterable
from contextlib import contextmanager
from difflib import get_close_matches

from xdsl.utils.exceptions import VerifyException


class Error(Exception):
    """A program, file or argument that cannot be used. The message names the cause."""


class OpError(Error):
    """An error inside an op. An enclosing op replaces `where`, since that is the op the user wrote."""

    def __init__(self, where: str, reason: str):
        super().__init__(where, reason)
        self.where = where
        self.reason = reason

    def __str__(self) -> str:
        return ": ".join(self.args)


class NotStatic(Error):
    """An op needs a size that is known only at run time."""


class Diagnostic(VerifyException, SystemExit):
    """An error as `xdsl-opt` should meet it: `--verify-diagnostics` catches it, and otherwise it is a short exit."""

    def __init__(self, message: str):
        SystemExit.__init__(self, message)


@contextmanager
def diagnostics() -> Generator[None]:
    try:
        yield
    except Error as error:
        raise Diagnostic(f"error: {error}") from None


@contextmanager
def error_prefix(place: object) -> Generator[None]:
    """Say in which file an error arose."""
    try:
        yield
    except Error as error:
        raise Error(f"{place}: {error}") from error
    except MemoryError as error:
        raise Error(f"{place}: out of memory{f' ({error})' if str(error) else ''}") from None


def need(condition: object, reason: str) -> None:
    if not condition:
        raise Error(reason)


def printable(text: str, longest: int = 200) -> str:
    """Text from a file as one short line that cannot steer a terminal."""
    if len(text) > longest:
        text = f"{text[: longest // 2]}...{text[-longest // 2 :]}"
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def suggest(name: object, names: Iterable[str]) -> str:
    """The end of a message about an unknown name."""
    names = [printable(str(each)) for each in names]
    if len(names) <= 8:
        if not names:
            return "there is none to choose from"
        return f"the choices are {', '.join(names)}"
    close = get_close_matches(str(name), names)
    if close:
        return f"did you mean {' or '.join(close)}?"
    return f"the choices begin with {', '.join(names[:6])}"
