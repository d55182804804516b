"""A function that writes its results over some of its arguments, which it is given as bare addresses."""

from collections.abc import Callable, Sequence

from xdsl.dialects.func import FuncOp

from .cache import cached
from .compiler import Compilation, Executable
from .cpu import host


class InPlaceFunction:
    """`targets` has an argument's position for each result, whose type it must have. Nothing checks the arguments.

    `primitives` gives the function in primitives, which the text `key` tells from all others. It has no host stage.
    """

    def __init__(self, key: str, primitives: Callable[[], FuncOp], targets: Sequence[int], threads: int | None):
        cpu = host()
        compilation = cached(lambda: f"{cpu}\n{targets}\n{key}", lambda: Compilation.of(primitives(), cpu, targets))
        self._executable = Executable(compilation, threads)

    def __call__(self, addresses: Sequence[int], sizes: dict[str, int]) -> None:
        self._executable.run_at([*addresses, 0], sizes)  # it has no seed
