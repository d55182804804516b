"""Writes a decomposed function as a program that `paddle.jit.load` opens."""

import re

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from ....dialects.core.dtypes import read_type
from ....dialects.errors import need
from ....dialects.ir.signature import Signature, main_function, returned
from ....dialects.pd.control import SCAN
from ....lowering.transforms.call_check import call_check
from ..json_writer import write_json
from ..notes import as_notes
from . import control, ops  # noqa: F401  # each fills the table of writers
from .legalize import for_paddle
from .writer import PaddleWriter

_PLACEHOLDERS = ("@", "FakeVar", "Fake_var")  # how Paddle's names for no value start


def export_json(module: ModuleOp) -> str:
    """The text of the program. Its weights go beside it, as `write_weights` writes them."""
    func = for_paddle(main_function(module))
    signature = Signature.read(func)
    writer = PaddleWriter()
    need(returned(func).operands, "the program has no results, and Paddle needs one")
    declared = zip(_paddle_names(signature), signature.arguments, func.args, strict=True)
    arguments = [writer.argument(name, argument, read_type(value.type)) for name, argument, value in declared]
    if check := call_check(signature):
        (allowed,) = writer.block(for_paddle(check).body.block, arguments[: len(check.args)])
        writer.add("assert", [allowed, writer.combine([])], [], {"summarize": np.int64(0)})
    for column, result in enumerate(writer.block(func.body.block, arguments)):
        writer.fetch(result, column)
    # Read back from Paddle's loops over tensor arrays, a scan would be slow to load and to run.
    has_scans = any(op.name == SCAN.name for op in module.walk())
    return write_json(writer.records, as_notes(signature), str(module) if has_scans else None)


def _paddle_names(signature: Signature) -> list[str]:
    """Paddle keeps all values in one table by name, and a clash gives wrong numbers. Unfit names become numbered ones.

    It calls the results `output_0` and so on, and appends such a number to the name of each weight.
    """
    inputs, weights = ([each.name for each in group] for group in (signature.inputs, signature.weights))
    for name in inputs + weights:
        need(not re.search("[\ud800-\udfff]", name), f"the name {name!r} is not Unicode, as Paddle needs it to be")
    stems = {"output", "middle"}
    if any(name.startswith(_PLACEHOLDERS) or name in stems for name in weights):
        ranks = {name: rank for rank, name in enumerate(sorted(weights))}  # the order of the weights file
        weights = [f"weight{ranks[name]:09}" for name in weights]
    stems.update(weights)
    if any(name.startswith(_PLACEHOLDERS) or re.sub(r"_\d+$", "", name) in stems for name in inputs):
        inputs = [f"input{index}" for index in range(len(inputs))]
    return inputs + weights
