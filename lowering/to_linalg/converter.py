"""The context in which a primitive becomes upstream operations."""

import re
from collections.abc import Iterable
from functools import partial
from typing import cast

import numpy as np
from xdsl.builder import ImplicitBuilder
from xdsl.dialects import tensor
from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, StringAttr, TensorType
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.traits import IsTerminator
from xdsl.transforms.dead_code_elimination import LiveSet

from ...dialects.core.context import Typed
from ...dialects.core.dtypes import INT64, read_type
from ...dialects.core.schema import Call, flatten
from ...dialects.core.tensor import Tensor, as_objects
from ...dialects.ir.analysis import Analysis
from ...dialects.ir.attributes import encode
from ...dialects.ir.replay import replay
from ...dialects.ir.signature import Argument
from ...dialects.shapes.dims import Dim, Shape, static
from ..target import Target
from . import elementwise, indexing, movement, reductions  # noqa: F401  # each registers its conversions
from .conversion import CONVERSIONS, Conversion
from .scalars import INDEX, UINT8, constant, element_type
from .sizes import is_known
from .sources import sizes_in
from .tensors import at, empty, with_type, wrap

LINALG = Target(frozenset(op.name for op in CONVERSIONS))


class Converter(Conversion):
    """Calls the function's ops again, so a primitive that is not in core form expands as it does everywhere."""

    def primitive(self, call: Call, types: list[Typed]) -> list[Tensor]:
        out = types[0]
        if out.elements is not None:
            values = [sizes_in(out)]
        elif 0 in out.shape and all(map(is_known, out.shape)):
            values = [empty(typed.shape, typed.dtype) for typed in types]
        else:
            values = flatten([CONVERSIONS[call.op](out, **call.args)])
        results = [
            self.define(Typed(v.shape, v.dtype, t.elements), v.value) for t, v in zip(types, values, strict=True)
        ]
        results[0].source = call
        return results

    def define(self, typed: Typed, value: SSAValue) -> Tensor:
        result = self.tensor(typed, wrap(value, typed.shape, typed.dtype).value)
        for axis, dim in enumerate(result.shape):
            if not is_known(dim):  # the symbol that replaces a very long expression
                self.sources[dim] = partial(_dim, value, axis)
        return result

    def elements(self, tensor: Tensor) -> list[Dim]:
        dims = list(super().elements(tensor))
        if tensor.elements is None:
            self._read_from(tensor, tuple(dims))
            tensor.elements = as_objects(dims, tensor.shape)
        return dims

    def sizes(self, dims: Shape) -> Tensor:
        typed = Typed((len(dims),), INT64, as_objects(dims, (len(dims),)))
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


class _Liveness(LiveSet):
    """xDSL gives linalg ops no effects, and so would keep them all. On tensors they are pure, like all we emit."""

    def propagate_op_liveness(self, op: Operation) -> None:
        if op.has_trait(IsTerminator) or any(self.is_live(use.operation) for each in op.results for use in each.uses):
            self.set_live(op)
            for region in op.regions:
                self.propagate_region_liveness(region)

    def remove_dead(self, region: Region) -> None:
        self.propagate_region_liveness(region)  # one pass is enough, since every use follows its definition
        self.delete_dead(region, None)


def _dim(value: SSAValue, axis: int) -> SSAValue:
    return tensor.DimOp(value, constant(axis).value).result


def _element(holder: Tensor, place: Iterable[int]) -> SSAValue:
    return at(holder, list(map(constant, place))).astype(INDEX).value


def _signless(kind: Attribute) -> TensorType[Attribute]:
    return TensorType(element_type(read_type(kind)[1]), cast(TensorType[Attribute], kind).get_shape())


def converted(func: FuncOp) -> FuncOp:
    """A new function. `func` holds only primitives, and is left as it is."""
    analysis = Analysis(func)  # so that the first op is converted knowing what the last one implies
    requirements = [str(requirement) for requirement in analysis.facts.requirements]
    arguments, kinds = analysis.signature.arguments, func.function_type
    inputs, outputs = (list(map(_signless, side)) for side in (kinds.inputs, kinds.outputs))
    block = Block(arg_types=inputs)
    with Converter(analysis.facts, block) as converter, ImplicitBuilder(block):
        results = replay(func.body.block, converter.declare(arguments))
        ReturnOp(*(with_type(result.value, kind) for result, kind in zip(results, outputs, strict=True)))
    for new, old in zip(block.args, func.args, strict=True):
        new.name_hint = old.name_hint
    marks = func.res_attrs or [DictionaryAttr({})] * len(outputs)
    result = FuncOp(
        func.sym_name.data,
        (inputs, outputs),
        Region(block),
        func.sym_visibility,
        arg_attrs=_renamed((argument.attributes() for argument in arguments), kinds.inputs),
        res_attrs=_renamed(marks, kinds.outputs),
    )
    _Liveness().remove_dead(result.body)
    result.attributes = {key: value for key, value in func.attributes.items() if not key.startswith("pd.")}
    if requirements:
        result.attributes["paddle.requires"] = encode(requirements)
    return result


def _renamed(attributes: Iterable[DictionaryAttr], kinds: Iterable[Attribute]) -> ArrayAttr[DictionaryAttr] | None:
    """The signature stays readable, and nothing refers to the dialect any more."""
    renamed = [
        {re.sub(r"^pd\.", "paddle.", key): value for key, value in entries.data.items()}
        | ({"paddle.dtype": StringAttr("uint8")} if read_type(kind)[1] == UINT8 else {})
        for entries, kind in zip(attributes, kinds, strict=True)
    ]
    return ArrayAttr(map(DictionaryAttr, renamed)) if any(renamed) else None
