"""Loads and stores of a vector's worth of elements. A lane that a mask turns off is not written, and cannot fault."""

from typing import NamedTuple

from llvmlite import ir

from ...dialects.core.dtypes import BOOL, INT64, DType
from ..cpu import Cpu
from .values import Raw, Value, call, constant, llvm_type, select, shuffled, type_suffix

POINTER = ir.PointerType()
PAGE = 4096  # bytes, at least


class Module(ir.Module):
    """Code for one CPU."""

    def __init__(self, cpu: Cpu):
        super().__init__()
        self.cpu = cpu


class Address(NamedTuple):
    """Lane `i` is the element at `offset + i * stride`, or at `offset[i]` if that is a vector."""

    base: Raw
    dtype: DType
    offset: Value
    stride: Value | int = 0
    lanes: int = 1

    @property
    def is_dense(self) -> bool:
        return self.offset.lanes == 1 and (self.lanes == 1 or (type(self.stride) is int and self.stride == 1))

    @property
    def _skips_every_other(self) -> bool:
        return self.lanes > 1 and self.offset.lanes == 1 and type(self.stride) is int and self.stride == 2

    def first(self) -> "Address":
        return self._replace(stride=0, lanes=1)

    def offsets(self) -> Value:
        if self.lanes == 1:
            return self.offset
        return self.offset + constant(self.offset.builder, range(self.lanes), INT64) * self.stride

    def _pointer(self) -> Raw:
        offset = self.offset if self.is_dense else self.offsets()
        pointer = offset.builder.gep(self.base, [offset.raw], source_etype=llvm_type(self.dtype))
        pointer.type = POINTER if self.is_dense else ir.VectorType(POINTER, self.lanes)  # which llvmlite overlooks
        return pointer

    def _masked(self, dense: str, scattered: str, mask: Value | None) -> tuple[str, list[Raw]]:
        if self.is_dense:
            name = dense
            pointers = "p0"
        else:
            name = scattered
            pointers = f"v{self.lanes}p0"
        if mask is None:
            mask = constant(self.offset.builder, True, BOOL)
        name = f"llvm.masked.{name}.{type_suffix(self.dtype, self.lanes)}.{pointers}"
        return name, [self._pointer(), mask.spread(self.lanes).raw]

    def load(self, mask: Value | None = None, otherwise: Value | None = None, *, invariant: bool = False) -> Value:
        """`invariant` promises that the kernel does not write there, so that LLVM may move the load out of a loop."""
        builder = self.offset.builder
        if self._skips_every_other:
            return self._every_other(mask, otherwise)
        if self.lanes == 1 or (self.is_dense and mask is None):
            raw = builder.load(self._pointer(), typ=llvm_type(self.dtype, self.lanes), align=1)
            if invariant:
                raw.set_metadata("invariant.load", builder.module.add_metadata([]))
            return Value(builder, raw, self.dtype, self.lanes)
        if otherwise is None:
            otherwise = constant(builder, 1, self.dtype)  # which no function takes a slow path for
        if self.is_dense and mask is not None and self.dtype.itemsize not in builder.module.cpu.masked_sizes:
            return self._whole_within_page(mask.spread(self.lanes), otherwise.spread(self.lanes))
        return self._masked_load(mask, otherwise)

    def _masked_load(self, mask: Value | None, otherwise: Value) -> Value:
        name, args = self._masked("load", "gather", mask)
        rest = otherwise.spread(self.lanes)
        return rest.like(call(rest.builder, name, rest.raw.type, [*args, rest.raw]))

    def _whole_within_page(self, mask: Value, otherwise: Value) -> Value:
        """With no masked load, LLVM goes lane by lane. But all of a page can be read if one element of it can."""
        builder = mask.builder
        address = Value(builder, builder.ptrtoint(self._pointer(), llvm_type(INT64)), INT64)
        is_in_one_page = (address & (PAGE - 1)) <= PAGE - self.lanes * self.dtype.itemsize
        result = Variable(otherwise)
        with builder.if_then(mask.any().raw), builder.if_else(is_in_one_page.raw, likely=True) as (whole, by_lane):
            with whole:
                result.set(select(mask, self.load(), otherwise))
            with by_lane:
                result.set(self._masked_load(mask, otherwise))
        return result.get()

    def _even_lanes(self, mask: Value | None) -> Value:
        """The mask of a dense vector that is twice as long."""
        builder = self.offset.builder
        lanes = self.lanes
        mask = (constant(builder, True, BOOL) if mask is None else mask).spread(lanes)
        off = constant(builder, False, BOOL).spread(lanes)
        return shuffled(mask, off, [lane // 2 + lane % 2 * lanes for lane in range(2 * lanes)])

    def _every_other(self, mask: Value | None, otherwise: Value | None) -> Value:
        """Two dense loads and a shuffle are much faster than a gather."""
        lanes = self.lanes
        if mask is None:  # the second ends at the last element that is wanted
            low, high = (self._replace(stride=1, offset=self.offset + start).load() for start in (0, lanes - 1))
            return shuffled(low, high, [*range(0, lanes, 2), *range(lanes + 1, 2 * lanes, 2)])
        dense = self._replace(stride=1, lanes=2 * lanes)
        wide = dense.load(self._even_lanes(mask), None if otherwise is None else otherwise.part(0))
        return shuffled(wide, wide, range(0, 2 * lanes, 2))

    def store(self, value: Value, mask: Value | None = None) -> None:
        if self._skips_every_other and value.builder.module.cpu.has_cheap_masks:
            spread = value.spread(self.lanes)
            doubled = shuffled(spread, spread, [lane // 2 for lane in range(2 * self.lanes)])
            return self._replace(stride=1, lanes=2 * self.lanes).store(doubled, self._even_lanes(mask))
        raw = (value.spread(self.lanes) if self.lanes > 1 else value.part(0)).raw
        if self.lanes == 1 or (self.is_dense and mask is None):
            value.builder.store(raw, self._pointer(), align=1)
        else:
            name, args = self._masked("store", "scatter", mask)
            call(value.builder, name, ir.VoidType(), [raw, *args])


class Variable:
    """A value that changes from one step of a loop to the next. LLVM keeps it in a register."""

    def __init__(self, initial: Value):
        builder = initial.builder
        block = initial.builder.block
        builder.position_at_start(builder.function.entry_basic_block)
        self.slot = builder.alloca(initial.raw.type)
        self.initial = initial
        builder.position_at_end(block)
        self.set(initial)

    def get(self) -> Value:
        return self.initial.like(self.initial.builder.load(self.slot, typ=self.initial.raw.type))

    def set(self, value: Value) -> None:
        value.builder.store(value.spread(self.initial.lanes).raw, self.slot)
