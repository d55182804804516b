"""Products in bfloat16: on AMX and `vdpbf16ps`, with plain bodies for those, on a CPU with neither, and on this one."""

import ml_dtypes
import numpy as np
import pytest
from case import run
from llvmlite import binding
from native_support import FAMILIES, fenced, natively, plan_of, stages, use_cpu
from support import random_arrays, traced

import xdsl_paddle as pdx
from xdsl_paddle import ops
from xdsl_paddle.dialects.core.dtypes import FLOAT32
from xdsl_paddle.native.codegen import backend
from xdsl_paddle.native.kernels.matmul import blocking
from xdsl_paddle.native.kernels.matmul.contraction import write_contraction
from xdsl_paddle.native.kernels.matmul.tiling import Tiling
from xdsl_paddle.native.runtime import control

SETTINGS = [
    pytest.param(("amx", 1), id="amx"),
    pytest.param(("dots", 3), id="dots, in threads", marks=pytest.mark.slow),
    pytest.param(("avx2", 1), id="neither", marks=pytest.mark.slow),
    pytest.param((None, 2), id="this CPU, in threads", marks=pytest.mark.slow),
]


def rounded(x):
    return x.astype(ml_dtypes.bfloat16).astype("float64")


@pytest.fixture(params=SETTINGS)
def compiled(request, monkeypatch, eager_threads):
    family, threads = request.param
    if family:
        use_cpu(monkeypatch, family)
    monkeypatch.setattr(blocking, "L1_SHARE", 1 / 256)
    monkeypatch.setattr(blocking, "L2_SHARE", 1 / 64)
    monkeypatch.setattr(control, "BAND_BYTES", 1)
    return lambda program: pdx.compile(program, threads=threads, precision="bfloat16")


@pytest.fixture
def check(compiled):
    """Holds a function and its gradient against the interpreter, which runs the same rounded program."""

    def check(function, specs, shape_lists, tolerance=1e-5):
        program = traced(function, *specs, dtype="float32")
        fast = compiled(pdx.vjp(program))
        reference = pdx.decompose(pdx.vjp(program), precision="bfloat16")
        for place, shapes in enumerate(shape_lists):
            inputs = [x - 1 for x in random_arrays(*shapes, dtype="float32")]
            arrays = [*inputs, *random_arrays(*(out.shape for out in run(program, *inputs)), dtype="float32", seed=1)]
            results = natively(fast, *(fenced(array, place % 2 == 0) for array in arrays))
            for ours, theirs in zip(results, run(reference, *arrays), strict=True):
                np.testing.assert_allclose(ours, theirs, atol=tolerance * np.abs(theirs).max(initial=1), strict=True)
        return fast.kernels

    return check


SIZES = [(0, 3, 2), (3, 0, 2), (3, 2, 0), (1, 1, 1), (1, 40, 71), (40, 1, 70), (16, 16, 32), (17, 33, 33), (48, 80, 64)]
SIZES += [(32, 288, 96), (33, 130, 129), (2200, 9, 3), (2, 2200, 3)]


@pytest.mark.parametrize("stored", ["float32", "bfloat16"])
@pytest.mark.parametrize("turned", [False, True])
def test_a_product_is_that_of_its_rounded_operands(compiled, turned, stored):
    def function(x, y):
        return ops.matmul(x.astype("float32"), y.astype("float32"), turned, turned)

    fast = compiled(traced(function, [None, None], [None, None], dtype=stored))
    assert stages(fast) == ["product"]
    for place, (m, n, k) in enumerate(SIZES):
        x, y = ((each - 1).astype(stored) for each in random_arrays((m, k), (k, n), dtype="float32"))
        given = [fenced(each.T if turned else each, place % 2 == 0) for each in (x, y)]
        np.testing.assert_allclose(natively(fast, *given)[0], rounded(x) @ rounded(y), atol=1e-6 * k)


def test_zeros_stay_exact_and_a_nan_reaches_only_its_own_row_and_column(compiled):
    fast = compiled(traced(ops.matmul, [None, None], [None, None], dtype="float32"))
    fast(np.full((70, 70), np.nan, "float32"), np.full((70, 70), np.nan, "float32"))  # which the scratch then holds
    x, y = random_arrays((35, 37), (37, 39), dtype="float32")
    x[3] = 0
    x[34, 36] = np.nan
    y[36, 38] = np.inf
    out = fast(x, y)
    assert (out[3, :38] == 0).all() and np.isfinite(out[:34, :38]).all() and np.isnan(out[34]).all()


CONVOLUTIONS = {
    "3x3": ((7, 4, 3, 3), {"paddings": [1, 1]}),
    "strided and dilated": ((3, 4, 3, 2), {"paddings": [2, 0, 1, 3], "strides": [2, 3], "dilations": [2, 2]}),
    "grouped": ((6, 2, 3, 3), {"paddings": [1, 1], "strides": [2, 2], "groups": 2}),
    "depthwise": ((4, 1, 3, 3), {"paddings": [1, 1], "strides": [2, 2], "groups": 4}),
}


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolutions(check, name):
    filter, options = CONVOLUTIONS[name]
    shapes = [[(n, 4, h, w), filter] for n, h, w in [(2, 7, 7), (3, 16, 33), (0, 8, 8)]]
    listing = check(lambda x, w: ops.conv2d(x, w, **options), [[None, 4, None, None], filter], shapes)
    assert listing.count("windows of bfloat16") >= 3 or listing.count("= depthwise") == 3


def test_attention(check):
    def attention(q, k, v):
        scores = ops.matmul(q, k, transpose_y=True)
        return ops.softmax(scores + ops.triu(ops.full(scores.shape[-2:], -np.inf), 1)) @ v

    shapes = [[(2, n, 32)] * 3 for n in (7, 128, 201)]
    # A probability that differs in its last bit may round to the next bfloat16.
    listing = check(attention, [[2, "n", 32]] * 3, shapes, tolerance=2**-8)
    assert "tiled" in listing and "float32[" not in listing


def test_a_loop_packs_its_weight_once(check):
    def recurrence(xs, w):
        return ops.scan(lambda h, x: (ops.relu(h @ w + x), None), xs[0], xs)[0]

    assert "float32[" not in check(recurrence, [[None, 3, 40], [40, 40]], [[(2, 3, 40), (40, 40)]], tolerance=2**-8)


def test_programs_in_bfloat16_use_the_same_kernels():
    def function(x, w, y):
        return ops.conv2d(x, w, paddings=[1, 1]), y @ y

    program = traced(function, [None, 4, 6, 6], [5, 4, 3, 3], [9, 9], dtype="bfloat16")
    fast = pdx.compile(program)
    assert fast.kernels.count("bfloat16[") == 4 and "float32[" not in fast.kernels
    arrays = [x.astype(ml_dtypes.bfloat16) for x in random_arrays((2, 4, 6, 6), (5, 4, 3, 3), (9, 9))]
    for ours, theirs in zip(fast(*arrays), program(*arrays), strict=True):
        np.testing.assert_allclose(ours.astype("float32"), theirs.astype("float32"), rtol=2**-7)


def test_what_only_products_read_again_is_kept_in_half_the_memory():
    def loss(x, w):
        for _ in range(8):
            x = ops.cumsum(x, 0) @ w  # whose gradient needs nothing from the forward pass
        return x.sum()

    gradient = pdx.grad(traced(loss, [None, 64], [64, 64], dtype="float32"), "x1")
    arrays = random_arrays((4096, 64), (64, 64), dtype="float32")
    wide, narrow = (pdx.compile(gradient, precision=each, threads=1) for each in ("float32", "bfloat16"))
    saved = plan_of(wide, *arrays).planned.layout.size - plan_of(narrow, *arrays).planned.layout.size
    assert saved >= 6 * arrays[0].nbytes / 2


@pytest.mark.skipif(not binding.get_process_triple().startswith("x86_64"), reason="it needs LLVM's x86 back end")
@pytest.mark.parametrize(
    ("tiling", "instruction"),
    [(Tiling(FLOAT32, "tiles", 32, 2, 16, 16, 16), "\ttdpbf16ps"), (Tiling(FLOAT32, "dots", 6, 4, 16), "\tvdpbf16ps")],
)
def test_llvm_emits_the_real_instructions(tiling, instruction):
    machine = backend.target_machine("sapphirerapids", "")
    assert instruction in machine.emit_assembly(
        backend.optimised([write_contraction(FAMILIES["avx512"], tiling)], machine)
    )
