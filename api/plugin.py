"""What stock `xdsl-opt` finds through the `xdsl.universe` entry point."""

from dataclasses import dataclass
from typing import IO, Literal

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.passes import ModulePass
from xdsl.universe import Universe
from xdsl.utils.frontend import Frontend

from ..dialects import pd
from ..dialects.errors import diagnostics
from ..dialects.signature import main_function
from ..formats.files import read_stream, reading
from ..lowering.autodiff import differentiate
from ..lowering.decompose import decompose
from ..lowering.explain import annotate_shapes
from ..lowering.split import split
from .files import read_module


@dataclass(frozen=True)
class AutodiffPass(ModulePass):
    """Adds cotangent arguments, grad ops and gradient results to `@main`."""

    name = "pd-autodiff"
    wrt: tuple[str, ...] = ()

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        with diagnostics():
            differentiate(main_function(op), self.wrt or None)


@dataclass(frozen=True)
class DecomposePass(ModulePass):
    """Rewrites every op but those in `keep` to primitives, and simplifies."""

    name = "pd-decompose"
    keep: tuple[str, ...] = ()
    assume_no_broadcast: bool = False

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        with diagnostics():
            decompose(main_function(op), self.keep, no_broadcast=self.assume_no_broadcast)


@dataclass(frozen=True)
class SplitPass(ModulePass):
    """Replaces `@main` with `@forward` and `@backward`, or with the one that `only` names, as `@main`."""

    name = "pd-split"
    save_all: bool = False
    only: Literal["forward", "backward"] | None = None

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        with diagnostics():
            forward = main_function(op)
            halves = {"forward": forward, "backward": main_function(split(forward, save_all=self.save_all))}
        for name, func in halves.items():
            func.detach()
            if self.only in (None, name):
                func.sym_name = StringAttr("main" if self.only else name)
                op.body.block.add_op(func)


@dataclass(frozen=True)
class PrintShapesPass(ModulePass):
    """Writes each value's symbolic shape into the IR, as `pd.shapes`."""

    name = "pd-print-shapes"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        with diagnostics():
            annotate_shapes(main_function(op))


@dataclass(frozen=True)
class PaddleFrontend(Frontend):
    """Reads the program that `paddle.jit.save` wrote."""

    name = "json"
    training: bool = False

    def parse(self, ctx: Context, input: IO[bytes], input_name: str) -> ModuleOp:
        with diagnostics(), reading(input_name):
            return read_module(read_stream(input), None, self.training, (), is_json=True)


UNIVERSE = Universe(
    all_dialects={"pd": pd.dialect},
    all_passes={
        each.name: (lambda each=each: each) for each in (AutodiffPass, DecomposePass, SplitPass, PrintShapesPass)
    },
    all_frontends={PaddleFrontend.name: lambda: PaddleFrontend},
)
