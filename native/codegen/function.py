"""Functions in generated code: pointers, variables, loops and branches, written as Python's `with` blocks."""

import itertools
from collections.abc import Callable, Generator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from llvmlite import ir
from numpy.typing import ArrayLike

from ...dialects.core.dtypes import INT32, INT64, DType
from ...lowering.analysis.placement import ALIGNMENT
from ..cpu import Cpu
from .memory import POINTER, Address, Module, Variable
from .values import BYTE, Raw, Value, call, constant, llvm_type, smaller

ENTRY = "kernel"  # the name of the function that a module is written for
Index = Value | int
Record: TypeAlias = Any  # a named tuple of values; the types of several differ


@dataclass(frozen=True)
class Pointer:
    """An array in memory. `p[i]` is one element, and `p.vector(i, lanes)` several."""

    builder: ir.IRBuilder
    raw: Raw
    dtype: DType

    def _index(self, index: Index) -> Value:
        if isinstance(index, Value):
            return index
        return constant(self.builder, index, INT64)

    def at(self, index: Index) -> "Pointer":
        raw = self.builder.gep(self.raw, [self._index(index).raw], source_etype=llvm_type(self.dtype))
        return replace(self, raw=raw)

    def of(self, dtype: DType) -> "Pointer":
        return replace(self, dtype=dtype)

    def vector(self, index: Index, lanes: int) -> Address:
        return Address(self.raw, self.dtype, self._index(index), 1, lanes)

    def __getitem__(self, index: Index) -> Value:
        return self.vector(index, 1).load()

    def __setitem__(self, index: Index, value: Value | float) -> None:
        self.vector(index, 1).store(value if isinstance(value, Value) else constant(self.builder, value, self.dtype))

    def only_if(self, condition: Value, otherwise: "Pointer") -> "Pointer":
        return replace(self, raw=self.builder.select(condition.raw, self.raw, otherwise.raw))

    def prefetch(self, level: int = 1) -> None:
        """Into that level of the cache. Any address is safe."""
        read, nearness, data = (ir.IntType(32)(number) for number in (0, 4 - level, 1))
        call(self.builder, "llvm.prefetch.p0", ir.VoidType(), [self.raw, read, nearness, data])


class FunctionBuilder:
    """It takes pointers, then int64 numbers, and returns an int64."""

    def __init__(self, module: Module, name: str, pointers: Sequence[DType], numbers: int = 0):
        types = [POINTER] * len(pointers) + [llvm_type(INT64)] * numbers
        self.module = module
        self.raw = ir.Function(module, ir.FunctionType(llvm_type(INT64), types), name)
        self.builder = builder = ir.IRBuilder(self.raw.append_basic_block())
        self.pointers = [Pointer(builder, raw, dtype) for raw, dtype in zip(self.raw.args, pointers, strict=False)]
        self.numbers = [Value(builder, raw, INT64) for raw in self.raw.args[len(pointers) :]]

    def helper(self, name: str, pointers: Sequence[DType], numbers: int = 0) -> "FunctionBuilder":
        """Another function of this module. It is not inlined, which keeps its registers its own."""
        helper = FunctionBuilder(self.module, name, pointers, numbers)
        helper.raw.linkage = "internal"
        helper.raw.attributes.add("noinline")
        return helper

    def number(self, number: ArrayLike | Value, dtype: DType = INT64) -> Value:
        if isinstance(number, Value):
            return number
        return constant(self.builder, number, dtype)

    def variable(self, initial: Index) -> Variable:
        return Variable(self.number(initial))

    def local(self, dtype: DType, count: int) -> Pointer:
        """An array on the stack."""
        with self.builder.goto_block(self.raw.entry_basic_block):
            self.builder.position_at_start(self.raw.entry_basic_block)
            raw: Raw = self.builder.alloca(ir.ArrayType(llvm_type(dtype), count))
        raw.align = ALIGNMENT
        raw.type = POINTER
        return Pointer(self.builder, raw, dtype)

    def zeros(self, dtype: DType, count: int) -> Pointer:
        """A constant array."""
        array = ir.ArrayType(llvm_type(dtype), count)
        raw: Raw = ir.GlobalVariable(self.module, array, self.module.get_unique_name("zeros"))
        raw.initializer = ir.Constant(array, None)
        raw.linkage = "internal"
        raw.global_constant = True
        return self.pointer(self.address(raw), dtype)

    def pointer(self, address: Value, dtype: DType) -> Pointer:
        return Pointer(self.builder, self.builder.inttoptr(address.raw, POINTER), dtype)

    def address(self, pointer: Raw) -> Value:
        return Value(self.builder, self.builder.ptrtoint(pointer, llvm_type(INT64)), INT64)

    def first_lanes(self, count: Value, lanes: int) -> Value:
        """The mask of the lanes below `count`."""
        return self.number(range(lanes), INT32) < smaller(count, lanes).astype(INT32)

    def call(self, callee: "FunctionBuilder | str | Value", *args: Pointer | Index) -> Value:
        """Of a helper, of the C library's function of that name, or of the function at that address."""
        raws = [arg.raw if isinstance(arg, Pointer) else self.number(arg).raw for arg in args]
        if isinstance(callee, str):
            return Value(self.builder, call(self.builder, callee, llvm_type(INT32), raws), INT32)
        if isinstance(callee, FunctionBuilder):
            return Value(self.builder, self.builder.call(callee.raw, raws), INT64)
        signature = ir.FunctionType(llvm_type(INT64), [raw.type for raw in raws])
        target = self.builder.inttoptr(callee.raw, signature.as_pointer())
        return Value(self.builder, self.builder.call(target, raws), INT64)

    def finish(self, result: Index = 0) -> "FunctionBuilder":
        self.builder.ret(self.number(result).raw)
        return self

    def when(self, condition: Value) -> AbstractContextManager[object]:
        return self.builder.if_then(condition.raw)

    def either(self, condition: Value) -> AbstractContextManager[tuple[AbstractContextManager[object], ...]]:
        """`with f.either(c) as (then, otherwise)`, and inside it a `with` block for each."""
        return self.builder.if_else(condition.raw)

    @contextmanager
    def as_long_as(self, condition: Callable[[], Value]) -> Generator[None]:
        test, inside, after = (self.builder.append_basic_block() for _ in range(3))
        self.builder.branch(test)
        self.builder.position_at_end(test)
        self.builder.cbranch(condition().raw, inside, after)
        self.builder.position_at_end(inside)
        yield
        self.builder.branch(test)
        self.builder.position_at_end(after)

    @contextmanager
    def loop(self, first: Index, end: Index, step: Index = 1) -> Generator[Value]:
        index = self.variable(first)
        with self.as_long_as(lambda: index.get() < end):
            yield (now := index.get())
            index.set(now + step)

    def vectors(self, count: Value, lanes: int, body: Callable[[Value, Value | None], None]) -> None:
        """`body(index, mask)` for each whole vector below `count`, with no mask, and then for what is left."""
        whole = count & -lanes
        with self.loop(0, whole, lanes) as index:
            body(index, None)
        with self.when(whole < count):
            body(whole, self.first_lanes(count - whole, lanes))


class KernelBuilder(FunctionBuilder):
    """What the driver launches: `kernel(table, registers, scratch)`, which returns 1 on a bad index, or else 0.

    The table starts with a register and a byte offset for each operand, whose sum is its address. Numbers follow.
    """

    def __init__(self, cpu: Cpu, operands: Sequence[DType]):
        super().__init__(Module(cpu), ENTRY, [INT64, INT64, BYTE])
        whole_table, self.registers, self.scratch = self.pointers
        self.addresses = [self.registers[whole_table[2 * i]] + whole_table[2 * i + 1] for i in range(len(operands))]
        self.operands = list(map(self.pointer, self.addresses, operands))
        self.table = whole_table.at(2 * len(operands))

    def entry(self, index: int) -> Value:
        return self.table.vector(index, 1).load(invariant=True)

    def entries(self, count: int) -> list[Value]:
        return [self.entry(index) for index in range(count)]

    def records(self, *types: type[Record]) -> list[Record]:
        """The first entries, as one named tuple of each type in turn."""
        indices = itertools.count()
        return [record._make([self.entry(next(indices)) for _ in record._fields]) for record in types]

    def fail_if(self, condition: Value) -> None:
        with self.builder.if_then(condition.any().raw, likely=False):
            self.finish(1)

    def source(self) -> str:
        return str(self.finish().module)
