"""Holds the program that `from_paddle` traced against eager mode, on random inputs of two sizes.

Paddle's tracer can go wrong in silence: it gives Python -1 for a dynamic size, and loses a write through a view.
"""

# pyright: reportAttributeAccessIssue=false, reportPrivateImportUsage=false, reportArgumentType=false

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

import numpy as np
import paddle
from paddle.nn import Layer

from ..api.program import Program
from ..dialects.core.dtypes import FLOATS, Array
from ..dialects.errors import Error
from ..dialects.ir.analysis import Analysis
from ..dialects.ir.signature import main_function
from ..formats.paddle.records import Record, Region, all_records
from .capture import restored
from .graph.agreement import first_difference
from .graph.draws import draws_numbers
from .tensors import as_array, as_tensor
from .workarounds import replacing

_dropout = paddle._C_ops.dropout
# The dynamic sizes to try, of the first axis and of the others. A deep network takes only large images.
_SIZES = (((2, 5), (2, 8), (2, 32), (2, 64)), ((3, 6), (3, 16), (3, 64)))
# On random inputs a loop may never end, Paddle's `rnn` kernel may crash, and boxes are inside out.
_NEED_REAL_INPUTS = frozenset({"while", "rnn", "nms", "multiclass_nms3", "matrix_nms"})


def without_dropout(records: list[Record]) -> list[Record]:
    def changed(record: Record) -> Record:
        attributes = record.attributes | {"is_test": True} if record.base_name == "dropout" else record.attributes
        regions = [Region(region.arguments, without_dropout(region.records)) for region in record.regions]
        return replace(record, attributes=attributes, regions=regions)

    return list(map(changed, records))


def can_verify(records: list[Record]) -> bool:
    return not any(record.base_name in _NEED_REAL_INPUTS for record in all_records(records))


def verify(program: Program, function: Callable[..., object], layers: Sequence[Layer], *, training: bool) -> None:
    """Raise an error if a program without dropout differs from the function. Inputs that either refuses say nothing."""
    # Paddle's kernels read out of bounds on integers that do not mean what they should, such as counts of boxes.
    takes_integers = any(x.dtype.kind in "iu" for x in program.signature.inputs)
    if takes_integers or draws_numbers(Analysis(main_function(program.module))):
        return

    def eager(tensors: Sequence[paddle.Tensor]) -> list[paddle.Tensor]:
        with _harmless(layers, training):
            returned = function(*(x.clone() for x in tensors))
            return [y.detach().clone() for y in paddle.utils.flatten(returned) if isinstance(y, paddle.Tensor)]

    for arrays in _samples(program):
        tensors = list(map(as_tensor, arrays))
        try:
            expected = eager(tensors)
            results = program(*arrays)
        except Exception:  # Paddle raises many kinds
            continue
        actual = [as_tensor(np.array(y, order="C")) for y in (results if isinstance(results, tuple) else [results])]
        if len(actual) - len(program.updates) != len(expected):
            return  # the tracer has made tensors of numbers
        # Paddle's tracer and its eager mode choose some dtypes differently, such as that of an index.
        actual = [y.astype(like.dtype) for y, like in zip(actual, expected, strict=False)]
        if difference := first_difference(actual, expected, eager, tensors):
            sizes = ", ".join(str(list(x.shape)) for x in arrays)
            raise Error(
                f"as Paddle traces it, it differs from eager mode on inputs of the sizes {sizes}: {difference}. "
                "It may compute with a dynamic size, which input_spec can fix, or write through a view"
            )


def _samples(program: Program) -> Iterator[list[Array]]:
    """Yield inputs that the program takes: one set, or two if any size is dynamic."""
    inputs = program.signature.inputs
    rng = np.random.default_rng(0)
    seen = []
    for choices in _SIZES:
        for first, other in choices:
            shapes = [
                [dim if isinstance(dim, int) else (other if axis else first) for axis, dim in enumerate(x.shape)]
                for x in inputs
            ]
            arrays = [
                np.asarray(rng.uniform(0.1, 0.9, shape) if x.dtype in FLOATS else rng.integers(0, 2, shape), x.dtype)
                for x, shape in zip(inputs, shapes, strict=True)
            ]
            with suppress(Error):
                program.checker(arrays, program.parameters)
                if shapes not in seen:
                    seen.append(shapes)
                    yield arrays
                break


@contextmanager
def _harmless(layers: Sequence[Layer], training: bool) -> Generator[None]:
    """Within it dropout is off, and what a call does to the layers and the generator is undone."""
    tensors = (x for layer in layers for x in (*layer._parameters.values(), *layer._buffers.values()))
    state = [x for x in tensors if x is not None and x.stop_gradient and x._is_initialized() and x.is_contiguous()]
    before = [as_array(x).copy() for x in state]
    generator = paddle.get_rng_state()
    off = {"dropout": lambda x, seeds, p, is_test, *rest: _dropout(x, seeds, p, True, *rest)}
    try:
        with restored(layers), replacing(paddle._C_ops, off):
            for layer in layers:
                layer.training = training
            yield
    finally:
        paddle.set_rng_state(generator)
        for x, array in zip(state, before, strict=True):
            np.copyto(as_array(x), array)
