"""What stock `xdsl-opt` finds through the `xdsl.universe` entry point."""

import os
from dataclasses import dataclass
from typing import IO

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, NameLoc, NoneAttr, StringAttr
from xdsl.universe import Universe
from xdsl.utils.frontend import Frontend
from xdsl.utils.target import Target

from ..dialects import pd
from ..dialects.errors import diagnostics
from ..formats.files import read_stream, reading
from ..lowering.passes import (
    AutodiffPass,
    ConvertToLinalgPass,
    DecomposePass,
    InlinePass,
    PrintShapesPass,
    SplitPass,
)
from .loading import read_module
from .saving import export_module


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
        for each in (InlinePass, AutodiffPass, DecomposePass, SplitPass, PrintShapesPass, ConvertToLinalgPass)
    },
    all_targets={PaddleTarget.name: lambda: PaddleTarget},
    all_frontends={PaddleFrontend.name: lambda: PaddleFrontend},
)
