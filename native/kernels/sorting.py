"""`argsort`, or only the first few of its indices, as `topk` wants."""

import numpy as np

from ...dialects import pd
from ...dialects.core.dtypes import FLOAT64, FLOATS, INT64, DType
from ..codegen.elementwise import from_memory, memory_dtype
from ..codegen.function import FunctionBuilder, KernelBuilder, Pointer
from ..codegen.memory import Variable
from ..codegen.values import Value, select, smaller
from ..cpu import Cpu
from .sequences import Extents, SequenceKernel

LAST_KEY = np.iinfo(INT64).max
ITEM = 2  # words: a key, and the index that it came from


def _key(x: Value) -> Value:
    """An integer that orders as `x` does. NaN is the largest value, and the two zeros are equal."""
    if x.dtype not in FLOATS:
        return x.astype(INT64)
    bits = (x.astype(FLOAT64) + 0.0).view(INT64)
    return select(x != x, LAST_KEY, bits ^ ((bits >> 63) & LAST_KEY))  # negative numbers count downwards


def _merge(f: FunctionBuilder, source: Pointer, target: Pointer, low: Value, middle: Value, high: Value) -> None:
    """Merge two neighbouring runs of items. It does not branch on the keys, since no CPU could predict that."""
    left = f.variable(low)
    right = f.variable(middle)
    with f.loop(low, high, ITEM) as place:
        is_before = (right.get() < high) & (source[right.get()] < source[left.get()])
        from_right = (left.get() >= middle) | is_before
        step = from_right.astype(INT64) * ITEM
        target.vector(place, ITEM).store(source.vector(select(from_right, right.get(), left.get()), ITEM).load())
        right.set(right.get() + step)
        left.set(left.get() + (ITEM - step))


def _merge_sort(kernel: KernelBuilder) -> FunctionBuilder:
    """`sort(items, words)`, which is stable. It uses as many words again after them, and reads one more."""
    f = kernel.helper("sort", [INT64], 1)
    (items,) = f.pointers
    (words,) = f.numbers
    width = f.variable(ITEM)
    start = f.variable(0)
    with f.as_long_as(lambda: width.get() < words):
        source = items.at(start.get())
        target = items.at(words - start.get())
        with f.loop(0, words, 2 * width.get()) as low:
            _merge(f, source, target, low, smaller(low + width.get(), words), smaller(low + 2 * width.get(), words))
        start.set(words - start.get())
        width.set(2 * width.get())
    with f.loop(0, start.get()) as word:
        items[word] = items[words + word]
    return f.finish()


def write_argsort(cpu: Cpu, dtype: DType, direction: str) -> str:
    """The first `count` indices of each sorted row, in O(length * log(count)).

    Candidates are collected until there are twice as many as that. The better half is kept, and from then on an
    element is passed over if the last of those is at least as good.
    """
    f = KernelBuilder(cpu, [memory_dtype(dtype), INT64])
    x, out = f.operands
    first, end, _, length, _, count = f.entries(6)
    items = f.scratch.of(INT64)
    sort = _merge_sort(f)
    with f.when(count > 0), f.loop(first, end) as row:
        elements = x.at(row * length)
        held = f.variable(0)
        to_beat = Variable(from_memory(elements[0], dtype))
        with f.loop(0, length) as index:
            value = from_memory(elements[index], dtype)
            if direction == "descending":
                is_beaten = value <= to_beat.get()
                key = ~_key(value)
            else:
                is_beaten = value >= to_beat.get()
                key = _key(value)
            with f.when((index < 2 * count) | ~is_beaten):
                items[ITEM * held.get()] = key
                items[ITEM * held.get() + 1] = index
                held.set(held.get() + 1)
                with f.when(held.get() == 2 * count):
                    f.call(sort, items, ITEM * held.get())
                    held.set(count)
                    to_beat.set(from_memory(elements[items[ITEM * count - 1]], dtype))
        f.call(sort, items, ITEM * held.get())
        with f.loop(0, count) as place:
            out[row * count + place] = items[ITEM * place + 1]
    return f.source()


class Argsort(SequenceKernel):
    ops = (pd.argsort,)
    write = staticmethod(write_argsort)

    def scratch_words(self, sizes: Extents) -> int:
        return 2 * ITEM * min(sizes.length, 2 * sizes.extent) + 1  # a merge reads one word past a run
