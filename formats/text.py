"""Programs as text with a `.pdiparams` beside them: our MLIR, Paddle's JSON, and Paddle's printed form."""

import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import cast

from xdsl.dialects.builtin import ModuleOp

from ..dialects.core.op import Op
from ..dialects.errors import need
from ..dialects.ir.signature import Signature, main_function
from .files import read_text, reading
from .format import Arrays, Format, Loaded, ReadOptions
from .mlir_text import parse_module
from .paddle.json_form import read_json
from .paddle.json_writer import written_source
from .paddle.read.importer import build_module, warn_of_stale_weights
from .paddle.read.printed_form import is_printed, read_printed
from .paddle.read.supplied import by_paddle_name
from .weights_file import load_with_weights, save_with_weights


def read_module(text: str, options: ReadOptions, *, is_json: bool = False) -> ModuleOp:
    """Read any of the three forms. The text itself shows which it is, so a file may have any name."""
    dims = dict(options.dims) if isinstance(options.dims, Mapping) else options.dims
    supplied = by_paddle_name(options.ops)
    if not options.training and (source := written_source(text)):
        return parse_module(source, (), dims)
    build = partial(build_module, dims=dims, training=options.training, supplied=supplied, allows_complex=True)
    if is_json or re.match(r'\s*{\s*"', text):
        records = read_json(text)
        warn_of_stale_weights(records)
        return build(records)
    if is_printed(text):
        return build(read_printed(text))
    need(not options.training, "training applies to Paddle's programs; in MLIR text, set is_test on the ops")
    ops = options.ops
    if isinstance(ops, Mapping):  # as `--ops` gives all that a file defines, with its plain functions
        ops = [each for each in ops.values() if isinstance(each, Op)]
    return parse_module(text, cast(list[Op[object]], list(ops)), dims)


def read_file(file: Path, options: ReadOptions) -> Loaded:
    def read() -> ModuleOp:
        with reading(file):
            return read_module(read_text(file), options, is_json=file.suffix.lower() == ".json")

    return load_with_weights(file, read, options.weights)


def _write_mlir(module: ModuleOp, arrays: Arrays, file: Path) -> None:
    save_with_weights(file, f"{module!s}\n", arrays, refuses_stale=bool(Signature.read(main_function(module)).weights))


MLIR = Format("mlir", ".mlir", read=read_file, write=_write_mlir)
