"""Each op that `for_paddle` leaves, as Paddle spells it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np
from xdsl.ir import Block, Region

from ....dialects import pd
from ....dialects.core.dtypes import BOOL, FLOAT32, FLOATS, INT32, INT64, DeclaredType, DType, read_type
from ....dialects.core.grad_op import GradOp
from ....dialects.core.schema import Arguments
from ....dialects.ir.operation import PdOperation
from ....dialects.pd.control import IF, SCAN, WHILE
from ...export.exporter import four_bytes
from ...export.translation import translate
from ..json_writer import ANYWHERE, ON_CPU, IntArray, TensorArray
from ..op_forms import OWN_SEED
from ..records import Record, Result
from .recorder import Recorder, type_of

Spelling: TypeAlias = tuple[str, Sequence[Result | None], Arguments]
_COUNTER: DeclaredType = ((1,), INT64)


class PaddleWriter(Recorder):
    def block(self, block: Block, arguments: Sequence[Result]) -> list[Result]:
        """Add the records of a block, and return what its terminator takes."""
        return translate(block, arguments, self._op)

    def _op(self, operation: PdOperation, args: Arguments) -> list[Result]:
        op, types = operation.SCHEMA, list(map(read_type, operation.result_types))
        own_methods = {IF: self._if, WHILE: self._while, SCAN: self._scan, pd.lu: self._lu, pd.fft: self._fft}
        if op in own_methods:
            return own_methods[op](types, **args)
        args |= {name: self.combine(value) for name, value in args.items() if isinstance(value, list)}
        slots: list[DeclaredType | None] = list(types)
        if isinstance(op, GradOp):  # Paddle's has a result for every operand
            wrt, _ = args.pop("wrt"), args.pop("x_dtype")
            if wrt is not None:
                slots = [types[wrt.index(name)] if name in wrt else None for name in op.operands]
        name, operands, attributes = self._spelling(op.name.removeprefix("pd."), args, types[0])
        results = self.add(name, operands, slots, attributes, stops=op is pd.share_data)
        return [result for result in results if not result.omitted]

    def _if(
        self, types: list[DeclaredType], condition: Result, captured: list[Result], if_true: Region, if_false: Region
    ) -> list[Result]:
        regions = [
            self.region([], lambda _, body=body: self.block(body.block, captured)) for body in (if_true, if_false)
        ]
        return self.add("if", [condition], types, regions=regions)

    def _while(
        self, types: list[DeclaredType], carried: list[Result], captured: list[Result], test: Region, body: Region
    ) -> list[Result]:
        """Paddle takes the first verdict as an operand, and each later one from the body."""

        def trip(values: list[Result]) -> list[Result]:
            values = self.block(body.block, [*values, *captured])
            return [*self.block(test.block, [*values, *captured]), *values]

        goes_on = self.block(test.block, [*carried, *captured])
        return self._loop(goes_on[0], carried, types, trip)

    def _loop(
        self,
        goes_on: Result,
        carried: list[Result],
        types: list[DeclaredType],
        trip: Callable[[list[Result]], list[Result]],
    ) -> list[Result]:
        operands = [self.copy(value) for value in (goes_on, *carried)]  # Paddle overwrites them
        return self.add("while", operands, types, regions=[self.region(types, trip)])

    def _scan(
        self,
        types: list[DeclaredType],
        carried: list[Result],
        xs: list[Result],
        captured: list[Result],
        body: Region,
        **_: object,
    ) -> list[Result]:
        """A `while` over a counter, which appends what it stacks to tensor arrays."""
        own, stacked = types[: len(carried)], types[len(carried) :]
        arrays = [self._array((sizes[1:], four_bytes(dtype))) for sizes, dtype in stacked]
        (shape,) = self.add("shape64", [xs[0]], [((len(xs[0].shape or ()),), INT64)])
        trips = self._rows(shape, self.ints((0,)), self.ints((1,)), _COUNTER)

        def goes_on(index: Result) -> Result:
            return self.add("less_than", [index, trips], [((1,), BOOL)])[0]

        def trip(values: list[Result]) -> list[Result]:
            index, *values = values
            (following,) = self.add("add", [index, self.ints((1,))], [_COUNTER])
            rows = [self._rows(x, index, following, (type_of(x)[0][1:], x.dtype), drops_axis=True) for x in xs]
            results = self.block(body.block, [*values, *rows, *captured])
            for array, y in zip(arrays, results[len(own) :], strict=True):
                y = y if y.dtype == array.dtype else self.cast(y, array.dtype)
                self.records.append(
                    Record("pd_op.array_write_", [array.id, y.id, index.id], [replace(array, id=next(self.ids))])
                )
            return [goes_on(following), following, *results[: len(own)]]

        start = self.ints((0,))
        last = self._loop(goes_on(start), [start, *carried], [_COUNTER, *own], trip)[1:]
        for array, (sizes, dtype) in zip(arrays, stacked, strict=True):
            joined = [(sizes, array.dtype), ((None,), INT32)]
            stack, _lengths = self.add("array_to_tensor", [array], joined, {"axis": 0, "use_stack": True})
            last.append(stack if dtype == array.dtype else self.cast(stack, dtype))
        return last

    def _lu(self, types: list[DeclaredType], x: Result, pivot: bool) -> list[Result]:
        """Paddle's also gives LAPACK's `info` for each matrix."""
        info = type_of(x)[0][:-2], INT32
        return self.add("lu", [x], [*types, info], {"pivot": pivot})[:2]

    def _fft(self, types: list[DeclaredType], real: Result, imag: Result, axis: int) -> list[Result]:
        """Paddle's takes and gives a complex tensor."""
        sizes, dtype = types[0]
        complex_type = sizes, np.result_type(dtype, np.complex64)
        signal = self.add("complex", [real, imag], [complex_type])
        attributes = {"axes": [np.int64(axis)], "normalization": "backward", "forward": True}
        spectrum = self.add("fft_c2c", signal, [complex_type], attributes)
        return [self.add(part, spectrum, types[:1])[0] for part in ("real", "imag")]

    def _array(self, type: DeclaredType) -> TensorArray:
        array = TensorArray(**vars(self.result(type)))
        self.records.append(Record("pd_op.create_array", [], [array], {"dtype": None}))
        return array

    def _rows(self, x: Result, start: Result, end: Result, type: DeclaredType, *, drops_axis: bool = False) -> Result:
        zero = [np.int64(0)]
        attributes = {"axes": zero, "infer_flags": [np.int64(-1)], "decrease_axis": zero if drops_axis else []}
        return self.add("slice", [x, start, end], [type], attributes)[0]

    def _spelling(self, name: str, args: Arguments, type: DeclaredType) -> Spelling:
        """Paddle's name, operands and attributes for an op. Most have our own."""
        match name:
            case "full":
                return self._full(**args)
            case "assign_value" if args["dtype"] == INT64 and len(args["shape"]) == 1:
                values = list(map(np.int64, args["values"]))
                return "full_int_array", [], {"value": values, "dtype": INT64, "place": ON_CPU}
            case "assign_value":
                values = [value if args["dtype"] in FLOATS else np.int64(value) for value in args["values"]]
                return name, [], args | {"values": values, "place": ANYWHERE}
            case "shape" if (x := args["input"]).dtype == np.int16:  # the one dtype that the kernel lacks
                return "shape64", self.add("cast", [x], [(x.shape, INT32)], {"dtype": INT32}), {}
            case "shape":
                return "shape64", [args["input"]], {}
            case "qr" if args["mode"] == "r":  # in which Paddle leaves `q` empty
                args["mode"] = "reduced"
            case "share_data":  # the flag on the result detaches it
                return "assign", [args["x"]], {}
            case "reduce_as":
                return name, [args["x"], self._zeros(args["target"], type)], {}
            case "reshape" | "expand":
                args["shape"] = self.ints(args["shape"])
            case "strided_slice":
                args |= {key: self.ints(args[key]) for key in ("starts", "ends", "strides")}
            case "sum" | "max":
                args["axis"] = self.ints(args["axis"])
            case "concat" | "cumsum":
                args["axis"] = self.number(args["axis"], INT32)
                args.pop("dtype", None)
            case "argsort":
                args["stable"] = True
                del args["dtype"]
            case "nonzero":
                del args["dtype"]
            case "arange":
                args |= {key: self.number(args[key], INT64) for key in ("start", "end", "step")} | {"place": ANYWHERE}
            case "uniform":
                args |= {key: self.number(args[key], FLOAT32) for key in ("min", "max")}
                # Paddle's seed is an int32, and with 0 it draws new numbers at each call.
                seed = (args["seed"] - 1) % (2**31 - 1) + 1 if args["seed"] > 0 else 0
                args |= {"shape": self.ints(args["shape"]), "seed": seed, OWN_SEED: np.int64(args["seed"])}
                args["place"] = ANYWHERE
            case "pool2d" | "pool2d_grad":
                args["kernel_size"] = self.ints(args["kernel_size"])
                args |= {key: list(map(np.int64, args[key])) for key in ("strides", "paddings")}
            case "conv2d_transpose" | "conv2d_transpose_grad":
                args["output_size"] = self.ints(args["output_size"])
            case "embedding" | "embedding_grad":
                args["padding_idx"] = np.int64(args["padding_idx"])
                if "g" in args:
                    args["weight"] = self._zeros(args["weight"], type)
            case "elu" | "elu_grad" | "layer_norm":
                args |= {key: np.float32(value) for key, value in args.items() if isinstance(value, float)}
            case _:
                pass
        is_operand = {
            key: isinstance(value, Result) or (value is None and key != "dtype") for key, value in args.items()
        }
        operands = [value for key, value in args.items() if is_operand[key]]
        return name, operands, {key: value for key, value in args.items() if not is_operand[key]}

    def _full(self, shape: Result | tuple[int, ...], value: float, dtype: DType) -> Spelling:
        if isinstance(shape, Result):
            return "full_with_tensor", [self.number(value, dtype), shape], {"dtype": dtype}
        return "full", [], {"shape": IntArray(shape), "value": float(value), "dtype": dtype, "place": ANYWHERE}

    def _zeros(self, shape: Result | tuple[int, ...], type: DeclaredType) -> Result:
        """Where we pass a shape, Paddle takes a tensor that has it."""
        name, operands, attributes = self._full(shape, 0, type[1])
        return self.add(name, operands, [type], attributes)[0]
