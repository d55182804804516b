"""`compile`, as a whole."""

import re
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from native_support import (
    assert_all_as_interpreted,
    assert_as_interpreted,
    assert_same,
    fenced,
    natively,
    plan_of,
    stages,
    use_cpu,
)
from random_programs import WIDE_STEPS, RandomProgram
from support import MLP, ROOT, lowered, random_arrays, seeds, traced

import xdsl_paddle as pdx
from xdsl_paddle import ops
from xdsl_paddle.dialects.core.dtypes import tensor_type
from xdsl_paddle.native.codegen import jit
from xdsl_paddle.native.codegen.elementwise import ARITHMETIC
from xdsl_paddle.native.graph.build import LOWERINGS  # which that module fills
from xdsl_paddle.native.runtime.arena import Arenas

INDICES = pdx.InputSpec([None, None], "int64")
SOFTMAX = lowered(traced(lambda x, y: ops.softmax(x * y), [None, None], [None]))


@pytest.mark.parametrize("seed", seeds(15, quick=1))
def test_compiled_equals_interpreted_on_random_programs(seed, eager_threads, monkeypatch):
    use_cpu(monkeypatch, ("avx2", "avx512", "avx2", "neon", "sse")[seed % 5])
    random = RandomProgram(seed, "float32" if seed % 7 == 0 else "float64")
    low = lowered(random.program)
    fast, forward, backward = (pdx.compile(each, threads=1 + seed % 3) for each in (low, *pdx.split(low)))
    plain = pdx.compile(random.program)
    runs = list(random.runs())
    assert runs
    for place, (inputs, cotangents) in enumerate(runs):
        if sys.platform == "linux":
            inputs, cotangents = ([fenced(x, place % 2 == 0) for x in arrays] for arrays in (inputs, cotangents))
        expected = low(*inputs, *cotangents)
        assert_same(fast(*inputs, *cotangents), expected)
        first = forward(*inputs)
        assert_same([*first[: len(cotangents)], *backward(*first[len(cotangents) :], *cotangents)], expected)
        for array in inputs:
            array[random.rng.random(array.shape) < 0.2] = random.rng.choice([np.nan, np.inf, -np.inf, 0.0])
        try:
            expected = pdx.decompose(random.program)(*inputs)
        except pdx.Error:  # a mask now selects another count
            continue
        assert_same(plain(*inputs), expected)


@pytest.mark.parametrize("seed", seeds(3, quick=0))
def test_random_programs_with_assignments_convolutions_and_loops(seed, eager_threads):
    random = RandomProgram(seed, length=5, steps=WIDE_STEPS)
    calls = [[*inputs, *cotangents] for inputs, cotangents in random.runs()]
    assert_all_as_interpreted(lowered(random.program), calls, threads=2)


def test_new_sizes_compile_nothing(monkeypatch):
    fast = pdx.compile(SOFTMAX)
    monkeypatch.setattr(jit.binding, "parse_assembly", None)
    for rows, columns, other in [(3, 40, 40), (0, 5, 5), (4, 1, 17), (4, 33, 1), (2, 0, 0), (1, 1, 1)]:
        arrays = random_arrays((rows, columns), (other,), np.broadcast_shapes((rows, columns), (other,)))
        assert_same(fast(*arrays), SOFTMAX(*arrays))


@pytest.mark.parametrize(
    "relaid",
    [
        np.asfortranarray,
        lambda x: np.repeat(x, 2, -1)[..., ::2],
        lambda x: x[::-1].copy()[::-1],
        lambda x: np.frombuffer(x.tobytes()).reshape(x.shape),
        lambda x: np.frombuffer(b"." + x.tobytes(), offset=1).reshape(x.shape),
        lambda x: np.broadcast_to(x[:1], x.shape),
        lambda x: x.astype(">f8"),
    ],
    ids=["by columns", "strided", "reversed", "read-only", "unaligned", "broadcast", "big-endian"],
)
def test_arrays_may_lie_in_any_way(relaid):
    program = lowered(traced(lambda x, w: ops.tanh(x @ w) + x, [None, None], [None, None]))
    assert_as_interpreted(program, *map(relaid, random_arrays((5, 19), (19, 19), (5, 19))))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, i: ops.take_along_axis(x, i, 1),
        lambda x, i: ops.index_select(x, i[:, 0], 1),
        lambda x, i: ops.put_along_axis(x, i, 1.0, 1),
        lambda x, i: ops.put_along_axis(x, i[:, :1], 1.0, 1),
        lambda x, i: ops.index_select(x[:0], i[:, 0], 1),
    ],
)
@pytest.mark.parametrize(("columns", "index"), [(3, 3), (3, -4), (3, 2**62), (3, -(2**63)), (0, 0)])
def test_a_bad_index_is_named(function, columns, index):
    fast = pdx.compile(traced(function, [None, None], INDICES))
    with pytest.raises(pdx.Error, match=f"index {index} is out of range for an axis of size {columns}|is negative"):
        fast(np.ones((2, columns)), np.array([[0, 0], [index, 0]]))
    assert fast.fallbacks == 1


def test_an_empty_gather_needs_no_interpreter():
    fast = pdx.compile(traced(lambda x, i: ops.index_select(x, i, 1), [None, 4], pdx.InputSpec([None], "int64")))
    assert fast(np.ones((0, 4)), np.array([1, -2])).shape == (0, 2) and fast.fallbacks == 0


def test_a_slice_that_is_empty_at_a_typical_size():
    def squash_tail(x):
        return ops.set_value_with_tensor(x, ops.tanh(x[-3:100]), [-3], [100], [1], [0])

    assert_all_as_interpreted(pdx.vjp(traced(squash_tail, ["n"])), [random_arrays((n,), (n,)) for n in (5, 2, 0, 101)])


def test_an_absurd_allocation_is_an_error():
    fast = pdx.compile(traced(lambda x: ops.expand(x, [2**40, 2**40, 2]) * 2, [None]))
    with pytest.raises(pdx.Error, match="out of memory"):
        fast(np.ones(2))


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="it needs a timer signal")
def test_an_interrupt_does_not_harm_the_next_call(eager_threads):
    program = traced(lambda x, w: (y := ops.tanh(x @ w)) - y.mean(0), [None, 64], [64, 64])
    fast, (x, other, w) = pdx.compile(program, threads=3), random_arrays((2000, 64), (2000, 64), (64, 64))
    w, interrupts = w / 100, 0
    expected, handler = program(x, w), signal.signal(signal.SIGALRM, signal.default_int_handler)
    for delay in np.linspace(1e-5, 2e-3, 60):
        try:
            signal.setitimer(signal.ITIMER_REAL, delay)
            for _ in range(10_000):
                fast(other, w)
        except KeyboardInterrupt:
            interrupts += 1
        assert_same([fast(x, w)], [expected])
    signal.signal(signal.SIGALRM, handler)
    assert interrupts == 60


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([(2, 3), (4,), (2, 3)], "to broadcast with"),
        ([(3,), (3,), (2, 3)], r"is given float64\[3\]"),
        ([], "and got 0"),
    ],
)
def test_bad_arguments_are_named(shapes, message):
    with pytest.raises(pdx.Error, match=message):
        pdx.compile(SOFTMAX)(*random_arrays(*shapes))


MATRIX = np.arange(6.0).reshape(2, 3)


@pytest.mark.parametrize(
    ("text", "x", "expected"),
    [
        ("pd.arange start = 2, end = 90, step = 2", MATRIX, np.arange(2, 90, 2)),
        ("pd.uniform shape = [3], min = 5.0, max = 5.0, seed = 1", MATRIX, np.full(3, 5, "float32")),
        ("pd.sum %x, axis = [0], dtype = f32", MATRIX, MATRIX.sum(0, "float32")),
        ("pd.sum %x", np.full(5, 100, "int8"), np.array(500)),
        ("pd.add %x, %x", np.array([True, False]), np.array([True, False])),
        ("pd.abs %x", np.array([-3, 4], "int32"), np.array([3, 4], "int32")),
        ("pd.matmul %x, %x", MATRIX[1], np.array(50.0)),
        (
            "pd.strided_slice %x, axes = [0, 1], starts = [1, 1], ends = [2, 3], strides = [1, 1]",
            MATRIX,
            MATRIX[1:, 1:],
        ),
        ("pd.transpose %p, perm = [-1, 0]", MATRIX, (MATRIX @ np.ones((3, 4))).T),
    ],
)
def test_a_parsed_primitive_need_not_be_in_core_form(text, x, expected):
    given, result = (tensor_type(array.shape, array.dtype) for array in (x, expected))
    product = """%ones = pd.full shape = [3, 4], value = 1.0, dtype = f64 : tensor<3x4xf64>
        %p = pd.matmul %x, %ones : tensor<2x4xf64>"""
    program = pdx.parse(f"""func.func @main(%x: {given}) -> {result} {{
        {product if "%p" in text else ""}
        %out = {text} : {result}
        func.return %out : {result}
    }}""")
    np.testing.assert_array_equal(pdx.compile(program)(x), expected, strict=True)


def test_true_values_that_meet_in_a_fold_stay_true():
    fast = pdx.compile(traced(lambda x: ops.fold(x, [1, 4], [1, 2]), [1, 2, 3], dtype="bool"))
    assert fast(np.array([[[1, 1, 0], [1, 0, 0]]], bool)).ravel().tolist() == [True, True, False, False]


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_arithmetic_on_sizes_that_wraps_around_is_refused(dtype):
    factor = np.iinfo(dtype).max // 2
    fast = pdx.compile(traced(lambda x: ops.shape(x).astype(dtype) * factor // factor, [None]))
    assert fast(np.ones(2)) == 2
    with pytest.raises(pdx.Error, match=f"overflows {dtype}"):
        fast(np.ones(3))


def test_results_share_no_memory():
    fast = pdx.compile(traced(lambda x: (y := x + 1, y, x, x.T, y[1:]), [None, None]))
    (x,) = random_arrays((3, 4))
    arrays = [x, *fast(x), *fast(x)]
    assert not any(np.shares_memory(a, b) for place, a in enumerate(arrays) for b in arrays[:place])
    assert all(array.flags.writeable for array in arrays)


def test_parameters_are_read_at_each_call():
    model, x = pdx.load(MLP), np.ones((2, 4), "float32")
    fast = pdx.compile(model)
    before = fast(x)
    model.parameters["linear_1.b_0"] = model.parameters["linear_1.b_0"] + 1
    np.testing.assert_allclose(fast(x), before + 1, rtol=1e-6)


def test_several_threads_may_call_one_program(eager_threads):
    program = lowered(traced(lambda x, w: ops.softmax(x @ w) @ w, [None, 64], [64, 64]))
    fast = pdx.compile(program, threads=2)
    calls = [random_arrays((rows, 64), (64, 64), (rows, 64), seed=rows) for rows in range(100, 140)]
    with ThreadPoolExecutor(6) as pool:
        for arrays, results in zip(calls, list(pool.map(lambda arrays: fast(*arrays), calls)), strict=True):
            assert_same(results, program(*arrays))


@pytest.mark.parametrize(("variable", "threads", "used"), [("3", None, 3), ("3,1", 2, 2), ("1", None, 1)])
def test_a_large_kernel_uses_the_threads_that_it_is_given(variable, threads, used, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", variable)
    fast = pdx.compile(traced(lambda x: x + 1, [None]), threads=threads)
    assert (fast(np.ones(5)) == 2).all() and (fast(np.ones(2**21)) == 2).all()
    assert [plan_of(fast, np.ones(size)).threads for size in (5, 2**21)] == [1, used]


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(("shape", "axis"), [((2**22,), 0), ((2**21, 2), 0), ((2**17, 32), 0), ((2, 2**21), 1)])
def test_long_sums_stay_accurate(shape, axis, threads):
    fast = pdx.compile(traced(lambda x: ops.sum(x, axis), [None] * len(shape), dtype="float32"), threads=threads)
    np.testing.assert_allclose(fast(np.full(shape, 0.1, "float32")), 0.1 * shape[axis], rtol=2e-7)


def test_threads_may_share_a_row_that_is_summed_to_an_operand():
    program = lowered(traced(lambda x, y: x + y, [None, None], [None, 1]), "x1")
    x = np.ones((1, 2**21))
    assert pdx.compile(program, threads=2)(x, x[:, :1], x)[1] == 2**21


def test_a_size_that_two_others_broadcast_to_needs_no_numpy():
    program = pdx.decompose(traced(lambda x, y: ops.tanh(x + ops.full_like(y, 1.0)), [None], [None]))
    assert "pd.where" in str(program) and pdx.compile(program).numpy_ops == []
    for shapes in [((1,), (3,)), ((3,), (1,)), ((0,), (1,))]:
        assert_as_interpreted(program, *random_arrays(*shapes))


def test_dropout_draws_the_mask_of_the_interpreter():
    program = lowered(traced(lambda x: ops.dropout(x, p=0.5)[0], [None, None], dtype="float32"))
    fast, x = pdx.compile(program), np.ones((7, 50), "float32")
    for seed in (0, 1, -5, 2**63):
        np.testing.assert_array_equal(fast(x, x, seed=seed), program(x, x, seed=seed))
    assert (fast(x, x, seed=0)[0] != fast(x, x, seed=1)[0]).any()


def test_a_norm_a_softmax_and_their_gradients_are_one_kernel():
    def function(x, gain):
        return ops.softmax(ops.layer_norm(ops.gelu(x), gain, begin_norm_axis=1)[0])

    assert stages(lowered(traced(function, [None, 64], [64]))) == ["kernel"]


def test_a_transposed_operand_is_not_copied():
    assert stages(traced(lambda x, y: x.T @ y.T, [None, None], [None, None])) == ["product"]


def test_a_long_size_is_spelled_out_once():
    program = traced(lambda x: ops.exp(x[::3, ::5].reshape([-1])), ["height", "width"])
    *stages, legend = pdx.compile(program).kernels.splitlines()
    assert "over [size#0]: exp" in stages[-1]
    assert legend == "where size#0 = floordiv(height + 2, 3)*floordiv(width + 4, 5)"


def test_it_lists_what_it_leaves_to_numpy(monkeypatch):
    monkeypatch.delitem(LOWERINGS, ops.cumsum)  # as if it were a new primitive
    monkeypatch.setenv("XDSL_PADDLE_CACHE", "off")
    fast = pdx.compile(traced(lambda x: ops.cumsum(ops.exp(x), 0), [None]))
    assert fast.numpy_ops == ["pd.cumsum"] and fast(np.zeros(3)).tolist() == [1, 2, 3]
    assert fast.kernels.splitlines() == [
        "t0 = kernel0(x0)",
        "    over [x0.0]: exp",
        "out0 = numpy(t0, seed)",
        "    pd.cumsum",
    ]
    assert "@kernel0(" in fast.llvm_ir and " fast " not in fast.llvm_ir


def test_every_primitive_has_generated_code():
    assert {op.name for op in (*LOWERINGS, *ARITHMETIC, ops.cast)} | {"pd.shape"} == set(pdx.PRIMITIVES)


def test_a_long_chain_of_slices_needs_no_numpy():
    def function(x):
        for _ in range(3):
            x = ops.tanh(x[1:-1] + x[2:] + x[:-2])
        return x

    assert_all_as_interpreted(
        lowered(traced(function, [None])), [random_arrays((n,), (max(n - 6, 0),)) for n in (30, 7, 2)]
    )


def test_sizes_that_depend_on_data_are_planned_as_they_are_found():
    def function(x, count):
        kept = ops.masked_select(x, x > 1)
        return ops.exp(kept).sum() + kept[:count], ops.nonzero(x < 1), x.reshape([count, -1])

    program = traced(function, [None, None], pdx.InputSpec([], "int64"))
    calls = [[*random_arrays(shape), np.array(count)] for shape, count in [((4, 9), 3), ((4, 9), 2), ((1, 1), 1)]]
    assert_all_as_interpreted(program, calls)
    with pytest.raises(pdx.Error, match=r"pd\.reshape"):
        pdx.compile(program)(*random_arrays((4, 9)), np.array(5))


def test_a_large_arena_is_kept_only_while_calls_need_it(monkeypatch):
    monkeypatch.setattr(Arenas, "ALWAYS_KEPT", 2**16)
    fast = pdx.compile(traced(lambda x: (x @ x.T).T @ x, [None, 2]), threads=1)
    kept = []
    for rows in (900, 900, 3, 3):
        fast(np.ones((rows, 2)))
        kept.append(sum(arena.size for arena in fast._native._arenas._idle) > 900**2 * 8)
    assert kept == [False, True, False, False]


def test_a_profile_names_the_source_ops_and_the_memory():
    fast = pdx.compile(traced(lambda x, w: ops.softmax(x @ w), [None, 8], [8, 16]))
    profile = fast.profile(*random_arrays((100, 8), (8, 16)))
    rows = [(kernel.name, kernel.sources, kernel.shape, kernel.peak_bytes) for kernel in profile.kernels]
    assert rows == [("product", ("pd.matmul",), (100, 16), 12800), ("kernel0", ("pd.softmax",), (100, 16), 25600)]
    assert profile.seconds > 0 and "kernel0 [100, 16] from pd.softmax" in str(profile)


def test_a_call_like_an_earlier_one_is_still_checked():
    fast = pdx.compile(traced(lambda x, i: ops.index_select(x, i, 0), [None, None], pdx.InputSpec([None], "int64")))
    x = np.arange(4.0).reshape(2, 2)
    for given in (x, x, x.T, x.T, x.astype(">f8"), x.astype(">f8")):
        assert fast(given, np.array([1])).tolist() == [given[1].tolist()]
    with pytest.raises(pdx.Error, match="index 2 is out of range"):
        fast(x, np.array([2]))
    with pytest.raises(pdx.Error, match="is given int64"):
        fast(x.view("int64"), np.array([1]))


def test_a_library_op_runs_on_numpy_between_kernels():
    program = lowered(traced(lambda x: ops.cholesky(x @ x.T + 1) * 2, [None, None]))
    fast = pdx.compile(program)
    assert "pd.cholesky" in fast.numpy_ops and set(fast.numpy_ops) <= set(pdx.LIBRARY_OPS)
    for size in (3, 1):
        arrays = random_arrays((size, 5), (size, size))
        assert_same(natively(fast, *arrays), program(*arrays))


def test_the_parts_of_the_back_end_import_one_way():
    parts = ["graph", "schedule", "codegen", "kernels", "runtime"]
    for place, part in enumerate(parts):
        for path in (ROOT / "native" / part).rglob("*.py"):
            assert set(re.findall(r"from \.{2,}(\w+)", path.read_text())).isdisjoint(parts[place:]), path
