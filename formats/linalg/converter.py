"""The handler in which a primitive becomes upstream operations."""

from collections.abc import Iterable
from functools import partial

import numpy as np
from xdsl.ir import SSAValue

from ...dialects.core.dtypes import INT64
from ...dialects.core.handler import Handler, ResultType
from ...dialects.core.schema import Call, flatten
from ...dialects.core.tensor import Tensor, as_objects
from ...dialects.core.traits import HasBodies
from ...dialects.ir.signature import Argument
from ...dialects.shapes.dims import Dim, Shape, static
from .checks import check_pending, dim_of
from .scalars import INDEX, constant
from .sizes import is_known
from .sources import sizes_in
from .state import CONVERSIONS, Conversion
from .tensors import at, empty, wrap


class Converter(Conversion):
    """Calls the function's ops again, so a primitive that is not in core form expands as it does everywhere."""

    def emit(self, call: Call) -> list[Tensor]:
        if call.op in CONVERSIONS and not call.op.primitive and not call.op.has(HasBodies):
            with Handler(self.facts) as inference:
                types = list(map(ResultType.of, inference.emit(call)))
            return self.primitive(call, types)
        return super().emit(call)

    def primitive(self, call: Call, types: list[ResultType]) -> list[Tensor]:
        check_pending(call.op.name)
        out = types[0]
        is_plain = not call.op.has(HasBodies)
        if is_plain and out.elements is not None:
            values = [sizes_in(out)]
        elif is_plain and 0 in out.shape and all(map(is_known, out.shape)):
            values = [empty(typed.shape, typed.dtype) for typed in types]
        else:
            values = flatten([CONVERSIONS[call.op](call.args, call=call, types=types, out=out)])
        results = [
            self.define(ResultType(v.shape, v.dtype, t.elements), v.value) for t, v in zip(types, values, strict=True)
        ]
        results[0].source = call
        return results

    def define(self, typed: ResultType, value: SSAValue) -> Tensor:
        result = self.tensor(typed, wrap(value, typed.shape, typed.dtype).value)
        for axis, dim in enumerate(result.shape):
            if not is_known(dim):  # it comes from a branch or a loop, or replaces a very long expression
                self.sources[dim] = partial(_dim, value, axis)
        return result

    def elements(self, tensor: Tensor) -> list[Dim]:
        dims = list(super().elements(tensor))
        if tensor.elements is None:
            self._read_from(tensor, tuple(dims))
            tensor.elements = as_objects(dims, tensor.shape)
        return dims

    def sizes(self, dims: Shape) -> Tensor:
        typed = ResultType((len(dims),), INT64, as_objects(dims, (len(dims),)))
        return self.define(typed, sizes_in(typed).value)

    def _read_from(self, holder: Tensor, dims: Shape) -> None:
        for dim, place in zip(dims, np.ndindex(static(*holder.shape)), strict=True):
            self.sources.setdefault(dim, partial(_element, holder, place))

    def declare(self, arguments: list[Argument]) -> list[Tensor]:
        """A size is read from a shape if it can be, since reading an element waits for the device."""
        for value, argument in zip(self.block.args, arguments, strict=True):
            for axis, dim in enumerate(argument.shape):
                for name in (dim, self.facts.resolve(dim)):
                    self.sources.setdefault(name, partial(_dim, value, axis))
        tensors: list[Tensor] = []
        for value, argument in zip(self.block.args, arguments, strict=True):
            tensors.append(given := wrap(value, tuple(map(self.facts.resolve, argument.shape)), argument.dtype))
            if argument.elements is not None:
                given.elements = as_objects(argument.elements, argument.shape)
                self._read_from(given, argument.elements)
        return tensors


def _dim(value: SSAValue, axis: int) -> SSAValue:
    return dim_of(value, axis).value


def _element(holder: Tensor, place: Iterable[int]) -> SSAValue:
    return at(holder, list(map(constant, place))).astype(INDEX).value
