"""What stock `xdsl-opt` finds through the `xdsl.universe` entry point."""

import os
import sys
from argparse import ArgumentParser
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, ClassVar

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, NameLoc, NoneAttr, StringAttr
from xdsl.universe import Universe
from xdsl.utils.frontend import Frontend
from xdsl.utils.target import Target

from ..dialects import pd
from ..dialects.collector import no_garbage_collection
from ..dialects.errors import Error, diagnostics, need
from ..formats.files import read_stream, reading
from ..formats.format import Format, ReadOptions
from ..formats.linalg.passes import ConvertToLinalgPass
from ..formats.onnx.format import read_onnx
from ..formats.paths import as_path
from ..formats.registry import FORMATS, format_of
from ..formats.text import read_module
from ..formats.weights_file import save_weights
from ..lowering.passes import (
    AutodiffPass,
    DecomposePass,
    InlinePass,
    MixedPrecisionPass,
    PrintShapesPass,
    SplitPass,
)
from .loading import load
from .program import Program
from .saving import legal_module, save


@dataclass(frozen=True)
class FormatTarget(Target):
    """Prints the program in another format, or with `file` saves it there with its weights.

    IR holds no weights, so they come from `model`, or from the file that was read. `weights` names a `.pdiparams`
    to write them to.
    """

    FORMAT: ClassVar[Format]
    file: str | None = None
    model: str | None = None
    weights: str | None = None

    def emit(self, ctx: Context, module: ModuleOp, output: IO[str]) -> None:
        format = self.FORMAT
        assert format.text is not None
        with diagnostics(), no_garbage_collection():
            file = self.file or _binary_output(format)
            if file:
                need(format_of(as_path(file)) is format, f"{file}: the name must end in {format.suffix}")
                return save(self._with_weights(module), file)
            program = Program(module)
            arrays = {}
            if self.weights or format.holds_weights:
                arrays = self._with_weights(module).checked_weights()
            elif program.signature.weights and format.needs_weights:
                advice = f"""-t '{format.name}{{weights="OUT.pdiparams"}}'"""
                print(f"warning: no weights were written; for those, use {advice}", file=sys.stderr)
            text = format.text(legal_module(program, format), arrays)
            if self.weights and arrays:
                save_weights(as_path(self.weights), arrays)
            output.write(text)

    def _with_weights(self, module: ModuleOp) -> Program:
        program = Program(module)
        if not program.signature.weights:
            return program
        model = self.model or _source(module)
        if not model:
            advice = f"""-t '{self.FORMAT.name}{{model="m.mlir"}}'"""
            raise Error(f"MLIR holds no weights, so name the program that has them: {advice}")
        return load(model).derive(module)


def target_for(format: Format) -> type[FormatTarget]:
    return type(f"{format.name.title()}Target", (FormatTarget,), {"name": format.name, "FORMAT": format})


def _binary_output(format: Format) -> str | None:
    """Find `-o x.onnx` on the command line. A target is given only a stream of text, which cannot carry such a file."""
    parser = ArgumentParser(add_help=False)
    parser.add_argument("-o", "--output-file")
    name = parser.parse_known_args()[0].output_file
    if format.holds_weights and name and name.endswith(format.suffix):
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
            module = read_module(read_stream(input), ReadOptions(training=self.training), is_json=True)
        return _from_file(module, input_name)


@dataclass(frozen=True)
class LegacyPaddleFrontend(Frontend):
    """Reads a `.pdmodel`, which must be a file."""

    name = "pdmodel"
    training: bool = False

    def parse(self, ctx: Context, input: IO[bytes], input_name: str) -> ModuleOp:
        with diagnostics():
            return _from_file(load(input_name, training=self.training).module, input_name)


@dataclass(frozen=True)
class OnnxFrontend(Frontend):
    """Reads an ONNX model."""

    name = "onnx"
    training: bool = False

    def parse(self, ctx: Context, input: IO[bytes], input_name: str) -> ModuleOp:
        file = Path(input_name) if os.path.isfile(input_name) else None
        with diagnostics(), reading(input_name):
            return _from_file(read_onnx(input, file, ReadOptions(training=self.training)).module, input_name)


def _from_file(module: ModuleOp, input_name: str) -> ModuleOp:
    """Note the file, where the target will look for the weights."""
    if os.path.isfile(input_name):
        module.location = NameLoc(StringAttr(input_name), NoneAttr())
    return module


UNIVERSE = Universe(
    all_dialects={"pd": pd.dialect},
    all_passes={
        each.name: (lambda each=each: each)
        for each in (
            InlinePass,
            AutodiffPass,
            DecomposePass,
            MixedPrecisionPass,
            SplitPass,
            PrintShapesPass,
            ConvertToLinalgPass,
        )
    },
    all_targets={format.name: partial(target_for, format) for format in FORMATS if format.text},
    all_frontends={
        "json": lambda: PaddleFrontend,
        "pdmodel": lambda: LegacyPaddleFrontend,
        "onnx": lambda: OnnxFrontend,
    },
)
