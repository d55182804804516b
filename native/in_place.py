"""Functions that write their results over some of their arguments, to be run in a `PlanSeries`."""

from collections.abc import Callable, Sequence
from functools import cache

from xdsl.dialects.func import FuncOp

from .cache import cached
from .compiler import Compilation, Executable
from .cpu import host

LENGTH = "n"  # the name of the one dynamic dim


class InPlaceFunction:
    """`targets` has an argument's position for each result, whose type it must have. A seed follows the arguments.

    `primitives` gives the function in primitives, which the text `key` tells from all others. It has no host stage.
    """

    def __init__(self, key: str, primitives: Callable[[], FuncOp], targets: Sequence[int], threads: int | None):
        cpu = host()
        compilation = cached(lambda: f"{cpu}\n{targets}\n{key}", lambda: Compilation.of(primitives(), cpu, targets))
        executable = Executable(compilation, threads)
        self.at_length = cache(lambda length: executable.first_plan({LENGTH: length}))
