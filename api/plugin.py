"""What stock `xdsl-opt` finds through the `xdsl.universe` entry point."""

import os
from argparse import ArgumentParser
from dataclasses import dataclass
from typing import IO

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, NameLoc, NoneAttr, StringAttr
from xdsl.universe import Universe
from xdsl.utils.frontend import Frontend
from xdsl.utils.target import Target

from ..dialects import pd
from ..dialects.errors import Error, diagnostics
from ..formats.files import read_stream, reading
from ..formats.linalg.passes import ConvertToLinalgPass
from ..formats.paths import as_path
from ..lowering.passes import (
    AutodiffPass,
    DecomposePass,
    InlinePass,
    PrintShapesPass,
    SplitPass,
)
from .loading import load, read_module
from .onnx_files import onnx_text, save_onnx
from .program import Program
from .saving import export_module


@dataclass(frozen=True)
class PaddleTarget(Target):
    """Writes a program for `paddle.jit.load`, and to `weights` those of `model` or of the `.json` that was read."""

    name = "json"
    weights: str | None = None
    model: str | None = None

    def emit(self, ctx: Context, module: ModuleOp, output: IO[str]) -> None:
        with diagnostics():
            output.write(export_module(module, self.weights, self.model or _source(module)))


@dataclass(frozen=True)
class OnnxTarget(Target):
    """Writes an ONNX model to `file` or to an output named `.onnx`, and otherwise prints it as protobuf's text.

    The weights are those of `model`, or of the `.json` that was read.
    """

    name = "onnx"
    file: str | None = None
    model: str | None = None

    def emit(self, ctx: Context, module: ModuleOp, output: IO[str]) -> None:
        with diagnostics():
            program = Program(module)
            if program.signature.weights:
                if not (model := self.model or _source(module)):
                    raise Error(
                        """MLIR holds no weights, so name the program that has them: -t 'onnx{model="m.mlir"}'"""
                    )
                program = load(model).derive(module)
            if file := self.file or _named_output():
                save_onnx(program, as_path(file))
            else:
                output.write(onnx_text(program))


def _named_output() -> str | None:
    """A target is given a stream of text, which cannot carry ONNX's bytes. So this looks for the `-o x.onnx` itself."""
    parser = ArgumentParser(add_help=False)
    parser.add_argument("-o", "--output-file")
    name = parser.parse_known_args()[0].output_file
    if name and name.endswith(".onnx"):
        return name
    return None


def _source(module: ModuleOp) -> str | None:
    if not isinstance(module.location, NameLoc):
        return None
    return module.location.desc.data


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
    all_targets={PaddleTarget.name: lambda: PaddleTarget, OnnxTarget.name: lambda: OnnxTarget},
    all_frontends={PaddleFrontend.name: lambda: PaddleFrontend},
)
