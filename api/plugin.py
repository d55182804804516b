"""What stock `xdsl-opt` finds through the `xdsl.universe` entry point."""

import os
from dataclasses import dataclass
from typing import IO, Literal

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, NameLoc, NoneAttr, StringAttr
from xdsl.passes import ModulePass
from xdsl.universe import Universe
from xdsl.utils.frontend import Frontend
from xdsl.utils.target import Target

from ..dialects import pd
from ..dialects.errors import diagnostics
from ..dialects.signature import main_function
from ..formats.files import read_stream, reading
from ..lowering.autodiff import differentiate
from ..lowering.decompose import decompose
from ..lowering.explain import annotate_shapes
from ..lowering.split import split
from .loading import read_module
from .saving import export_module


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
class ConvertToLinalgPass(ModulePass):
    """Rewrites every `pd` op into the linalg, tensor, arith, math and scf dialects."""

    name = "convert-pd-to-linalg"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        from ..lowering.linalg import convert_to_linalg  # those dialects are slow to import

        with diagnostics():
            convert_to_linalg(op)


@dataclass(frozen=True)
class PaddleTarget(Target):
    """Writes a program for `paddle.jit.load`, and to `weights` those of `model` or of the `.json` that was read."""

    name = "json"
    weights: str | None = None
    model: str | None = None

    def emit(self, ctx: Context, module: ModuleOp, output: IO[str]) -> None:
        source = module.location.desc.data if isinstance(module.location, NameLoc) else None
        with diagnostics():
            output.write(export_module(module, self.weights, self.model or source))


@dataclass(frozen=True)
class PaddleFrontend(Frontend):
    """Reads the program that `paddle.jit.save` wrote."""

    name = "json"
    training: bool = False

    def parse(self, ctx: Context, input: IO[bytes], input_name: str) -> ModuleOp:
        with diagnostics(), reading(input_name):
            module = read_module(read_stream(input), None, self.training, (), is_json=True)
        if os.path.isfile(input_name):  # where the target will look for the weights
            module.location = NameLoc(StringAttr(input_name), NoneAttr())
        return module


UNIVERSE = Universe(
    all_dialects={"pd": pd.dialect},
    all_passes={
        each.name: (lambda each=each: each)
        for each in (AutodiffPass, DecomposePass, SplitPass, PrintShapesPass, ConvertToLinalgPass)
    },
    all_targets={PaddleTarget.name: lambda: PaddleTarget},
    all_frontends={PaddleFrontend.name: lambda: PaddleFrontend},
)
