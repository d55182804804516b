"""What a file format declares. `registry.py` lists them, and docs/adding-a-format.md says how to write one."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

from xdsl.dialects.builtin import ModuleOp

from ..dialects.core.dtypes import Array
from ..dialects.ir.signature import Signature
from ..lowering.decompose.target import Target
from .dims import Dims
from .paddle.read.supplied import Ops

Arrays: TypeAlias = dict[str, Array]


@dataclass(frozen=True)
class ReadOptions:
    """The arguments of `pdx.load`."""

    dims: Dims | None = None
    weights: Path | None = None
    training: bool = False
    ops: Ops = ()


@dataclass(frozen=True)
class Loaded:
    module: ModuleOp
    arrays: Arrays = field(default_factory=Arrays)
    missing_file: Path | None = None  # where the weights should have been
    aliases: dict[str, str] = field(default_factory=dict[str, str])  # other names for the weights, such as `fc.weight`


@dataclass(frozen=True)
class Format:
    """How programs are read from and written to the files whose names end in `suffix`.

    `write` and `text` are given a module that is legal for `target`, and the weights in the order of its arguments.
    Those are empty if the program has no values for them, unless the format `needs_weights`, which is then an error.
    """

    name: str  # in `xdsl-opt -t` and `xdsl-paddle vectors --also`
    suffix: str
    read: Callable[[Path, ReadOptions], Loaded] | None = None
    write: Callable[[ModuleOp, Arrays, Path], None] | None = None
    text: Callable[[ModuleOp, Arrays], str] | None = None  # what `xdsl-opt` prints
    target: Callable[[Signature], Target] | None = None  # what a program is decomposed for; None takes any op
    lacks: frozenset[str] = frozenset()  # the library ops that it refuses
    needs_weights: bool = False
    holds_weights: bool = False  # in the same file as the program
