"""Paddle's tensor arrays, which are Python's lists in a loop, as ordinary tensors."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeAlias

from ....dialects import pd
from ....dialects.core.dtypes import INT64, DType
from ....dialects.core.handler import current
from ....dialects.core.params import wrap_axis
from ....dialects.core.tensor import Tensor
from ....dialects.errors import Error, need
from ....dialects.pd.constraints import replaced
from ....dialects.pd.movement import move_axis
from ....dialects.pd.ranges import positions
from ....dialects.pd.slicing import narrow
from ....dialects.shapes.dims import Dim, Shape, largest, static


def _as_size(count: Tensor) -> Dim:
    """Told that it is not negative, the shape analysis has far less to do."""
    return largest(current().elements(count)[0], 0)


@dataclass(frozen=True, eq=False)
class TensorArray:
    """Items of one rank and dtype: all their elements in one vector, and a row of sizes for each.

    The list `[[1, 2], [3]]` has the elements `[1, 2, 3]` and the sizes `[[2], [1]]`.
    """

    elements: Tensor
    sizes: Tensor
    item_shape: Shape | None  # where every item is known to have the same

    @staticmethod
    def empty(dtype: DType, rank: int, item_shape: Shape | None) -> "TensorArray":
        return TensorArray(pd.full([0], 0, dtype), pd.full([0, rank], 0, INT64), item_shape)

    @staticmethod
    def of_rows(rows: Tensor) -> "TensorArray":
        count, *shape = rows.shape
        if shape:
            sizes = current().sizes(tuple(shape))
        else:
            sizes = pd.full([0], 0, INT64)
        return TensorArray(rows.reshape([rows.size]), pd.expand(sizes, [count, len(shape)]), tuple(shape))

    @property
    def count(self) -> Dim:
        return self.sizes.shape[0]

    @property
    def rank(self) -> int:
        return static(self.sizes.shape[1])[0]

    def length(self) -> Tensor:
        return current().sizes((self.count,))

    def _rows(self) -> Tensor:
        if self.item_shape is None:
            shape = self._shape_of(self.sizes[0])
        else:
            shape = self.item_shape
        return self.elements.reshape([self.count, *shape])

    def _shape_of(self, sizes: Tensor) -> Shape:
        if self.rank:
            return tuple(largest(size, 0) for size in current().elements(sizes))
        return ()

    def _offset(self, count: Dim) -> Dim:
        """How many elements the first `count` items have."""
        if self.item_shape is not None:
            return count * math.prod(self.item_shape)
        return _as_size(pd.prod(self.sizes[:count], 1).sum())

    def read(self, index: Tensor) -> Tensor:
        if self.item_shape is not None:
            return self._rows()[index.reshape([])]
        index = index.astype(INT64).reshape([])
        shape = self._shape_of(self.sizes[index])
        place = _as_size(pd.where(index < 0, index + self.count, index))
        return narrow(self.elements, 0, self._offset(place), math.prod(shape)).reshape(shape)

    def part(self, start: "Dim | None", end: "Dim | None") -> "TensorArray":
        """`self[start:end]`."""
        if self.item_shape is not None:
            return TensorArray.of_rows(self._rows()[start:end])
        first, last = (None if bound is None else self._offset(bound) for bound in (start, end))
        return TensorArray(self.elements[first:last], self.sizes[start:end], None)

    def __add__(self, other: "TensorArray") -> "TensorArray":
        if self.count == 0:
            return other
        need(self.rank == other.rank, f"the items of a list must have one rank, not {self.rank} and {other.rank}")
        mine, theirs = (x.item_shape and tuple(map(current().facts.resolve, x.item_shape)) for x in (self, other))
        shape = mine if mine == theirs else None
        return TensorArray(pd.concat([self.elements, other.elements]), pd.concat([self.sizes, other.sizes]), shape)

    def write(self, item: Tensor, index: Tensor) -> "TensorArray":
        (place,) = current().elements(index)
        new = TensorArray.of_rows(item.reshape([1, *item.shape]))
        if place == self.count:
            return self + new
        place = _as_size(pd.asserted(index, (index >= 0) & (index <= self.count)))
        return self.part(None, place) + new + self.part(place + 1, None)

    def pop(self, index: int) -> tuple["TensorArray", Tensor]:
        if index == -1:
            rest = self.part(None, index)
        else:
            rest = self.part(None, index) + self.part(index + 1, None)
        return rest, self.read(pd.full((), index, INT64))

    def stacked(self, axis: int) -> Tensor:
        rows = self._rows()
        if self.item_shape is None:
            rows = pd.asserted(rows, self.sizes == self.sizes[:1])
        return move_axis(rows, 0, wrap_axis(axis, rows.ndim))

    def concatenated(self, axis: int) -> Tensor:
        axis = wrap_axis(axis, self.rank)
        if (shape := self.item_shape) is not None:
            return self.stacked(axis).reshape(replaced(shape, axis, self.count * shape[axis]))
        # Each item is a matrix of `height` rows. The result is those side by side.
        shape = self._shape_of(self.sizes[0])
        height = math.prod(shape[:axis])
        depth = math.prod(shape[axis + 1 :])
        widths = self.sizes[:, axis] * depth
        width, start = (pd.repeat_interleave_with_tensor_index(x, widths) for x in (widths, pd.cumsum(widths) - widths))
        places = start * (height - 1) + positions(start.size) + positions(height, 0, 2) * width.reshape(start.shape)
        total = self._shape_of(self.sizes.sum(0))[axis]
        return pd.index_select(self.elements, places.reshape([places.size])).reshape(replaced(shape, axis, total))


class NewArray:
    """An array that nothing has been written to, so that the type of its items is still open."""

    def length(self) -> Tensor:
        return pd.full([1], 0, INT64)

    def write(self, item: Tensor, index: Tensor) -> TensorArray:
        return TensorArray.empty(item.dtype, item.ndim, item.shape).write(item, index)


class NotOnlyAppended(Exception):
    def __init__(self, variable: int):
        self.variable = variable


@dataclass(frozen=True, eq=False)
class Tail:
    """The end of an array, on one trip of a loop that appends one item to it and reads at most the last.

    Such a loop need not carry the array: a scan stacks the new items. A trial trip proves that each index is as said.
    """

    variable: int
    count: Tensor
    last: Tensor | None
    is_trial: bool
    appended: int = 0

    def length(self) -> Tensor:
        return self.count

    def _is_at(self, index: Tensor, offset: int) -> bool:
        if not self.is_trial:
            return True
        place = index.elements
        count = self.count.elements
        if place is None or count is None:
            return False
        return place.item() == count.item() + offset or place.item() == offset < 0

    def read(self, index: Tensor) -> Tensor:
        if self.last is None or not self._is_at(index, -1):
            raise NotOnlyAppended(self.variable)
        return self.last

    def write(self, item: Tensor, index: Tensor) -> "Tail":
        if not self._is_at(index, 0):
            raise NotOnlyAppended(self.variable)
        return replace(self, count=self.count + 1, last=item, appended=self.appended + 1)


AnyArray: TypeAlias = TensorArray | NewArray | Tail


def whole(array: object) -> TensorArray:
    if isinstance(array, Tail):
        raise NotOnlyAppended(array.variable)
    if not isinstance(array, TensorArray):
        need(array, "it needs a tensor array")
        raise Error("it reads a list to which nothing has been written")
    return array


def _read(array: AnyArray, index: Tensor) -> list[Tensor]:
    if isinstance(array, Tail):
        return [array.read(index)]
    return [whole(array).read(index)]


def _to_tensor(array: AnyArray, axis: int, use_stack: bool) -> list[Tensor]:
    if use_stack:
        return [whole(array).stacked(axis)]
    return [whole(array).concatenated(axis)]


def _slice(array: AnyArray, starts: Tensor, ends: Tensor) -> list[TensorArray]:
    return [whole(array).part(*current().elements(starts), *current().elements(ends))]


# Paddle's ops on arrays: (*operands, **attributes) -> results.
ARRAY_OPS: dict[str, Callable[..., list]] = {
    "create_array": lambda dtype: [NewArray()],
    "array_length": lambda array: [array.length()],
    "array_write": lambda array, item, index: [array.write(item, index)],
    "array_read": _read,
    "slice_array_dense": _read,
    "slice_array": _slice,
    "array_pop": lambda array, index: list(whole(array).pop(index)),
    "array_to_tensor": _to_tensor,
    "assign_array": lambda array: [array],
}
