"""Writes a function of primitives as a program that `paddle.jit.load` opens."""

import re
from itertools import count
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from ...dialects import pd
from ...dialects.core.dtypes import FLOAT32, FLOATS, INT32, INT64, DType, read_type
from ...dialects.errors import need
from ...dialects.ir.operation import PdOperation
from ...dialects.ir.signature import Argument, Signature, main_function, returned
from ...lowering.to_paddle import for_paddle
from .json_form import ANYWHERE, ON_CPU, IntArray, write_json
from .notes import as_notes, call_check
from .op_forms import OWN_SEED
from .records import ELEMENT_NAMES, NOTES, Record, Result

_ELEMENTS = {dtype: element for element, dtype in ELEMENT_NAMES.items()}
_PLACEHOLDERS = ("@", "FakeVar", "Fake_var")  # how Paddle's names for no value start
Type = tuple[tuple[int | None, ...], DType]


def export_json(module: ModuleOp) -> str:
    """The text of the program. Its weights go beside it, as `write_weights` writes them."""
    func = for_paddle(main_function(module))
    signature, writer = Signature.read(func), _Writer()
    need(returned(func).operands, "the program has no results, and Paddle needs one")
    declared = zip(_paddle_names(signature), signature.arguments, func.args, strict=True)
    arguments = [writer.argument(name, argument, read_type(value.type)) for name, argument, value in declared]
    if check := call_check(signature):
        (allowed,) = writer.call(check, arguments[: len(check.args)])
        shown = writer.combine([])
        writer.records.append(Record("pd_op.assert", [allowed.id, shown.id], [], {"summarize": np.int64(0)}))
    for column, result in enumerate(writer.call(func, arguments)):
        writer.fetch(result, column)
    return write_json([*writer.records, Record(NOTES, [], [], as_notes(signature))])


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


def _type(value: Result) -> Type:
    return value.shape or (), value.dtype


class _Writer:
    def __init__(self) -> None:
        self.records: list[Record] = []
        self.ids = count(1)
        self.constants: dict[Any, Result] = {}
        self.named: set[Result] = set()

    def _result(self, type: Type, stopped: bool) -> Result:
        shape = tuple(-1 if size is None else size for size in type[0])
        return Result(next(self.ids), shape, _ELEMENTS[str(type[1])], stop_gradient=stopped or type[1] not in FLOATS)

    def _add(self, name: str, operands: list[Result], types: list[Type], attributes: Any, stop: bool = False) -> Any:
        results = [self._result(type, stop or all(each.stop_gradient for each in operands)) for type in types]
        self.records.append(Record(f"pd_op.{name}", [each.id for each in operands], results, attributes))
        return results

    def argument(self, name: str, argument: Argument, type: Type) -> Result:
        result = self._result(type, argument.role == "buffer")
        attributes: dict[str, Any] = {"name": name}
        if not argument.is_weight:
            attributes |= {"shape": IntArray(result.shape or ()), "dtype": argument.dtype, "place": ANYWHERE}
        self.records.append(
            Record("builtin.parameter" if argument.is_weight else "pd_op.data", [], [result], attributes)
        )
        self.named.add(result)
        return result

    def fetch(self, value: Result, column: int) -> None:
        if value in self.named:  # a value has one name in Paddle
            (value,) = self._add("assign", [value], [_type(value)], {})
        self.named.add(value)
        self._add("fetch", [value], [_type(value)], {"name": f"fetch_name_{column}", "col": column})

    def combine(self, parts: list[Result]) -> Result:
        packed = Result(next(self.ids), stop_gradient=all(part.stop_gradient for part in parts))
        self.records.append(Record("builtin.combine", [part.id for part in parts], [packed]))
        return packed

    def _ints(self, value: Any) -> Result:
        """A list of integers as Paddle passes it: in a tensor."""
        if type(value) is Result:
            return value
        if value not in self.constants:
            attributes = {"value": list(map(np.int64, value)), "dtype": INT64, "place": ON_CPU}
            (self.constants[value],) = self._add("full_int_array", [], [((len(value),), INT64)], attributes)
        return self.constants[value]

    def _number(self, value: Any, dtype: DType) -> Result:
        """A number as Paddle passes it: in a tensor."""
        if type(value) is Result:
            return value
        if (key := (str(dtype), value)) not in self.constants:
            attributes = {"shape": IntArray([1]), "value": float(value), "dtype": dtype, "place": ON_CPU}
            (self.constants[key],) = self._add("full", [], [((1,), dtype)], attributes)
        return self.constants[key]

    def call(self, func: FuncOp, arguments: list[Result]) -> list[Result]:
        values: dict[SSAValue, Result] = dict(zip(func.args, arguments, strict=True))

        def translated(given: Any) -> Any:
            if type(given) is list:
                return self.combine([values[value] for value in given])
            return values[given] if isinstance(given, SSAValue) else given

        for op in func.body.ops:
            if isinstance(op, PdOperation):
                given, types = op.arguments(), list(map(read_type, op.result_types))
                args = {param.name: translated(given.get(param.name, param.default)) for param in op.SCHEMA.params}
                name, operands, attributes = self._spelling(op.name.removeprefix("pd."), args, types[0])
                results = self._add(name, operands, types, attributes, stop=op.SCHEMA is pd.share_data)
                values.update(zip(op.results, results, strict=True))
        return [values[value] for value in returned(func).operands]

    def _spelling(self, name: str, args: dict[str, Any], type: Type) -> tuple[str, list[Result], dict[str, Any]]:
        """Paddle's name, operands and attributes for a primitive. Most have our own."""
        match name:
            case "full":
                return self._full(**args)
            case "assign_value" if args["dtype"] == INT64 and len(args["shape"]) == 1:
                return (
                    "full_int_array",
                    [],
                    {"value": list(map(np.int64, args["values"])), "dtype": INT64, "place": ON_CPU},
                )
            case "assign_value":
                values = [value if args["dtype"] in FLOATS else np.int64(value) for value in args["values"]]
                return name, [], args | {"values": values, "place": ANYWHERE}
            case "shape" if args["input"].dtype == np.int16:  # the one dtype that the kernel lacks
                return (
                    "shape64",
                    self._add("cast", [args["input"]], [(args["input"].shape, INT32)], {"dtype": INT32}),
                    {},
                )
            case "shape":
                return "shape64", [args["input"]], {}
            case "share_data":  # the flag on the result detaches it
                return "assign", [args["x"]], {}
            case "reduce_as":
                filler, operands, attributes = self._full(args["target"], 0, type[1])
                return name, [args["x"], *self._add(filler, operands, [type], attributes)], {}
            case "reshape" | "expand":
                args["shape"] = self._ints(args["shape"])
            case "strided_slice":
                args |= {key: self._ints(args[key]) for key in ("starts", "ends", "strides")}
            case "sum" | "max":
                args["axis"] = self._ints(args["axis"])
            case "concat" | "cumsum":
                args["axis"] = self._number(args["axis"], INT32)
            case "argsort":
                args["stable"] = True
            case "arange":
                args |= {key: self._number(args[key], INT64) for key in ("start", "end", "step")} | {"place": ANYWHERE}
            case "uniform":
                args |= {key: self._number(args[key], FLOAT32) for key in ("min", "max")}
                # Paddle's seed is an int32, and with 0 it draws new numbers at each call.
                seed = (args["seed"] - 1) % (2**31 - 1) + 1 if args["seed"] > 0 else 0
                args |= {"shape": self._ints(args["shape"]), "seed": seed, OWN_SEED: np.int64(args["seed"])}
                args["place"] = ANYWHERE
            case _:
                pass
        operands = [value for value in args.values() if isinstance(value, Result)]
        return name, operands, {key: value for key, value in args.items() if not isinstance(value, Result)}

    def _full(self, shape: Any, value: float, dtype: DType) -> tuple[str, list[Result], dict[str, Any]]:
        if type(shape) is Result:
            return "full_with_tensor", [self._number(value, dtype), shape], {"dtype": dtype}
        return "full", [], {"shape": IntArray(shape), "value": float(value), "dtype": dtype, "place": ANYWHERE}
