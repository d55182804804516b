"""What the tests of native code share. The interpreter, which shares no code with it, gives the expected values."""

import ctypes
import mmap
import re

import numpy as np
from case import run
from compare import assert_close
from plain_intrinsics import with_plain_intrinsics
from support import lowered, random_arrays, traced

import xdsl_paddle as pdx
from xdsl_paddle.native import compiler, cpu
from xdsl_paddle.native.codegen import jit
from xdsl_paddle.native.cpu import arm64, x86


def assert_same(actual, expected, tolerance=1e-9):
    tolerances = {"float64": tolerance, "float32": 2e-5, "float16": 2e-5}
    assert_close(list(actual), list(expected), tolerances, tolerances, least_scale=1)


def assert_as_interpreted(program, *arrays, **options):
    assert_all_as_interpreted(program, [arrays], **options)


def assert_all_as_interpreted(program, calls, **options):
    """Each call also runs with its arrays against a page that cannot be read, before them and then after them."""
    fast = pdx.compile(program, **options)
    assert fast.numpy_ops == [] and calls
    for arrays in calls:
        expected = run(program, *arrays)
        assert_same(natively(fast, *arrays), expected)
        for at_end in (False, True):
            assert_same(natively(fast, *(fenced(np.asarray(array), at_end) for array in arrays)), expected)


def check_gradient(function, specs, shape_lists, threads=3):
    program = traced(function, *specs)
    calls = []
    for shapes in shape_lists:
        inputs = [x - 1 for x in random_arrays(*shapes)]
        calls.append([*inputs, *random_arrays(*(out.shape for out in run(program, *inputs)), seed=1)])
    assert_all_as_interpreted(lowered(program), calls, threads=threads)


def natively(fast, *arrays):
    """The results, which the interpreter has not been asked for."""
    results = run(fast, *arrays)
    assert fast.fallbacks == 0
    return results


def stages(program):
    return re.findall(r"= ([a-z_]+)\d*\(", pdx.compile(program).kernels)


def fenced(array, at_end):
    """A copy that touches a page which cannot be read, so that one stray access is a crash."""
    page = mmap.PAGESIZE
    size = -(-array.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, size + 2 * page), np.uint8)
    for start in (0, page + size):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + start), page, 0) == 0
    copy = np.ndarray(array.shape, array.dtype, memory, page + at_end * (size - array.nbytes))
    copy[...] = array
    return copy


def plan_of(fast, *arrays):
    return fast._native._planners[0](tuple(fast.checker(arrays, fast.parameters)[1].items()))


FAMILIES = {
    "sse": x86.describe("", ""),
    "avx2": x86.describe("", "+avx"),
    "avx512": x86.describe("", "+avx512f"),
    "amx": x86.describe("", "+avx512f")._replace(bfloat16_unit="tiles"),
    "dots": x86.describe("", "+avx512f")._replace(bfloat16_unit="dots"),
    "neon": arm64.describe("", ""),
}


def use_cpu(monkeypatch, family):
    """The vectors, tiles and blocks of a family, in this CPU's instructions. LLVM splits a vector that is too wide."""
    host = cpu.host()
    own = {field: getattr(host, field) for field in ("name", "features", "converts_float16", "spin_hint")}
    other = FAMILIES[family]._replace(**own)
    if other.bfloat16_unit:  # whose instructions get plain bodies
        other = other._replace(features=re.sub(r"\+(amx|avx512bf16)", r"-\1", other.features))
        monkeypatch.setattr(
            compiler, "object_code", lambda code, cpu: jit.object_code(with_plain_intrinsics(code), cpu)
        )
    monkeypatch.setattr(cpu, "host", lambda: other)
    return other
