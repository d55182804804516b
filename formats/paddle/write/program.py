"""Writes a decomposed function as a program that `paddle.jit.load` opens."""

import re
from dataclasses import replace

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation

from ....dialects.core.dtypes import read_type
from ....dialects.errors import need
from ....dialects.ir.analysis import Analysis
from ....dialects.ir.operation import PdOperation
from ....dialects.ir.signature import Signature, main_function, returned
from ....dialects.pd.control import IF, WHILE
from ....lowering.transforms.call_check import call_check
from ...export.seeds import with_seed_input
from ..json_writer import write_json
from ..notes import as_notes
from . import control, ops, random  # noqa: F401  # each fills the table of writers
from .legalize import for_paddle
from .writer import PaddleWriter

_PLACEHOLDERS = ("@", "FakeVar", "Fake_var")  # how Paddle's names for no value start


def export_json(module: ModuleOp) -> str:
    """The text of the program. Its weights go beside it, as `write_weights` writes them."""
    original = main_function(module)
    seeded = with_seed_input(original)
    signature = Analysis(seeded).signature
    func = for_paddle(seeded)
    writer = PaddleWriter()
    need(returned(func).operands, "the program has no results, and Paddle needs one")
    declared = zip(_paddle_names(signature), signature.arguments, func.args, strict=True)
    arguments = [writer.argument(name, argument, read_type(value.type)) for name, argument, value in declared]
    if check := call_check(signature):
        (allowed,) = writer.block(for_paddle(check).body.block, arguments[: len(check.args)])
        writer.add("assert", [allowed, writer.combine([])], [], {"summarize": np.int64(0)})
    for column, result in enumerate(writer.block(func.body.block, arguments)):
        writer.fetch(result, column)
    reads_back = seeded is original and all(map(_reads_back, original.walk()))
    return write_json(writer.records, as_notes(signature), None if reads_back else str(module))


def _reads_back(op: Operation) -> bool:
    """Whether our loader makes the same op of Paddle's form. A scan is a slow loop there, and a norm has guards."""
    return not isinstance(op, PdOperation) or op.SCHEMA.primitive or op.SCHEMA in (IF, WHILE)


def resident_json(func: FuncOp) -> tuple[str, list[str], list[str]]:
    """A program that checks nothing, and whose arguments and results are all variables of the executor's scope.

    It returns the text, and the names of those. The arguments are the inputs, the seed if it draws, and the weights.
    """
    func = for_paddle(with_seed_input(func))
    writer = PaddleWriter()
    inputs = [f"input{index}" for index in range(len(func.args))]
    declared = zip(inputs, Signature.read(func).arguments, func.args, strict=True)
    arguments = [writer.argument(name, replace(each, role="input"), read_type(x.type)) for name, each, x in declared]
    results = writer.block(func.body.block, arguments)
    outputs = [f"result{index}" for index in range(len(results))]
    for result, name in zip(results, outputs, strict=True):
        writer.leave_in_scope(result, name)
    return write_json(writer.records, {}), inputs, outputs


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
