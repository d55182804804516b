"""Paddle's own uniform numbers, many times as fast.

On the CPU, Paddle takes each float32 from one word of a 64-bit Mersenne Twister, at over 10 ns a number, which for
dropout is as long as the rest of a compiled step. So the generator's state is read, advanced by vector code, and put
back. That is done only if a trial gives the numbers and the state that Paddle's own kernel does.
"""

# pyright: reportAttributeAccessIssue=false, reportPrivateImportUsage=false, reportArgumentType=false, reportCallIssue=false

import ctypes
from collections.abc import Callable
from functools import cache

import numpy as np
import paddle

from ...dialects.core.dtypes import FLOAT32, Array
from ...native.codegen.function import ENTRY, FunctionBuilder
from ...native.codegen.memory import Module
from ...native.codegen.values import UINT64, Value, select, smaller
from ...native.compiler import shared_code
from ...native.cpu import Cpu, host
from ...native.kernels.launch import Routine

WORDS = 312  # of the state, after which comes the index of the next one to use
MIN_COUNT = 50_000  # numbers; fewer do not repay the exchange of the state
_LAG = 156
_LANES = 4  # a divisor of the lag


def write_twister(cpu: Cpu) -> str:
    """`kernel(state, out, count)`."""
    f = FunctionBuilder(Module(cpu), ENTRY, [UINT64, FLOAT32], 1)
    state, out = f.pointers
    (count,) = f.numbers
    index = f.variable(state[WORDS].astype("int64"))
    done = f.variable(0)

    def twist(first: int, end: int, lag: int) -> None:
        with f.loop(first, end, _LANES) as word:
            here, after, far = (state.vector(word + step, _LANES).load() for step in (0, 1, lag))
            joined = (here & 0xFFFFFFFF80000000) | (after & 0x7FFFFFFF)
            state.vector(word, _LANES).store(far ^ (joined >> 1) ^ (-(joined & 1) & 0xB5026F5AA96619E9))

    def temper(word: Value, mask: Value | None) -> None:
        bits = state.vector(index.get() + word, cpu.lanes).load(mask)
        bits ^= (bits >> 29) & 0x5555555555555555
        bits ^= (bits << 17) & 0x71D67FFFEDA60000
        bits ^= (bits << 37) & 0xFFF7EEE000000000
        bits ^= bits >> 43
        share = bits.astype(FLOAT32) * 2.0**-64
        out.vector(done.get() + word, cpu.lanes).store(select(share < 1, share, 1 - 2.0**-24), mask)

    with f.as_long_as(lambda: done.get() < count):
        with f.when(index.get() == WORDS):
            twist(0, _LAG, _LAG)
            state[WORDS] = state[0]  # which follows the last word
            twist(_LAG, WORDS, -_LAG)
            index.set(f.number(0))
        length = smaller(WORDS - index.get(), count - done.get())
        f.vectors(length, cpu.lanes, temper)
        index.set(index.get() + length)
        done.set(done.get() + length)
    state[WORDS] = index.get().astype(UINT64)
    return str(f.finish().module)


@cache
def _kernel() -> Callable[[int, int, int], int]:
    address = shared_code(Routine(write_twister), host()).address(ENTRY)
    return ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)(address)


def uniform(count: int) -> Array:
    """What `paddle.uniform([count], "float32", 0, 1)` would give now on the CPU. Later draws follow on from it."""
    generator = paddle.base.core.default_cpu_generator()
    before = generator.get_state()
    *settings, text = before.__getstate__()
    state = np.array(list(map(int, bytes(text).split())), UINT64).reshape(WORDS + 1)
    numbers = np.empty(count, FLOAT32)
    _kernel()(state.ctypes.data, numbers.ctypes.data, count)
    after = type(before).__new__(type(before))
    after.__setstate__((*settings, list(" ".join(map(str, state.tolist())).encode())))
    generator.set_state(after)
    return numbers


@cache
def agrees_with_paddle() -> bool:
    """Another C++ library would keep its state, or make its floats, in another way."""
    generator = paddle.base.core.default_cpu_generator()
    before = generator.get_state()

    def trial(draw: Callable[[int], Array]) -> tuple[bytes, object]:
        try:
            return draw(3 * WORDS + 5).tobytes(), generator.get_state().__getstate__()
        finally:
            generator.set_state(before)

    try:
        return trial(uniform) == trial(lambda count: paddle.uniform([count], "float32", 0.0, 1.0).numpy())
    except (TypeError, ValueError):
        return False
