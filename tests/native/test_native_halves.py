"""The halves of a `split`, which are what `to_static` runs, and the memory of results."""

import numpy as np
import pytest
from native_support import assert_same, natively
from support import lowered, random_arrays, traced

import xdsl_paddle as pdx
from xdsl_paddle import ops
from xdsl_paddle.api.compiling import compile_halves
from xdsl_paddle.native.runtime import results
from xdsl_paddle.native.runtime.arena import Arenas


def attention(q, k, v):
    return ops.softmax(ops.matmul(q, k, transpose_y=True) / 4) @ v


def layers(x, w):
    for _ in range(8):
        x = ops.conv2d(x, w)
        x = ops.relu(x - x.mean([0, 2, 3], keepdim=True))
    return x.sum()


@pytest.mark.parametrize("prepare", [lowered, pdx.vjp])
def test_attention_takes_memory_that_is_linear_in_the_sequence(prepare):
    gradient = prepare(traced(attention, *[["b", "s", 16]] * 3))
    forward, backward = map(pdx.compile, pdx.split(gradient))
    *inputs, g = random_arrays(*[(2, 700, 16)] * 4)
    out, *saved = natively(forward, *inputs)
    assert_same([out, *natively(backward, *saved, g)], gradient(*inputs, g))
    scores = 2 * 700 * 700 * 8
    assert forward.profile(*inputs).peak_bytes < scores / 4
    assert backward.profile(*saved, g).peak_bytes < scores / 4


def test_save_all_keeps_the_scores():
    forward, _ = pdx.split(lowered(traced(attention, *[["b", "s", 16]] * 3)), save_all=True)
    assert (2, 70, 70) in [x.shape for x in forward(*random_arrays(*[(2, 70, 16)] * 3))]


def test_an_activation_is_computed_again_only_when_it_is_needed():
    forward, backward = compile_halves(*pdx.split(lowered(traced(layers, ["n", 8, "h", "w"], [8, 8, 1, 1]))), 1)
    x, w = random_arrays((4, 8, 40, 40), (8, 8, 1, 1))
    _, *saved = forward(x, w)
    assert backward.profile(*saved, np.array(1.0)).peak_bytes < 5 * x.nbytes  # of 8 layers


def test_saved_values_may_be_given_in_any_layout_and_are_not_changed():
    gradient = lowered(traced(layers, ["n", 8, "h", "w"], [8, 8, 1, 1]))
    forward, backward = compile_halves(*pdx.split(gradient), 1)
    x, w = random_arrays((3, 8, 5, 7), (8, 8, 1, 1))
    g = np.array(1.0)
    _, *saved = forward(x, w)
    assert not all(each.flags.c_contiguous for each in saved)  # a convolution leaves its channels outermost
    dense = [each.copy() for each in saved]
    for given in (saved, saved, dense, dense):
        assert_same(natively(backward, *given, g), gradient(x, w, g)[1:])


def test_the_memory_of_a_dropped_result_is_used_again_and_no_other():
    fast = pdx.compile(traced(lambda x: x + 1, [None]))
    first = fast(np.zeros(10**5))
    address = first.ctypes.data
    corner = first[-2:]
    del first
    others = [fast(np.ones(10**5))]
    assert corner.tolist() == [1, 1]
    del corner
    taken = np.ones(10**5 + 8)  # which the C library would put there, if it had the memory back
    others.append(fast(taken[:-100]))
    assert others[1].ctypes.data == address and all((each == 2).all() for each in others)


def test_dropped_results_do_not_pile_up(monkeypatch):
    def idle_bytes():
        return sum(memory.size for returned in fast._native._pools[0]._returned for memory in returned)

    fast = pdx.compile(traced(lambda x: x + 1, [None]))
    x = np.zeros(10**5)
    held = [fast(x) for _ in range(10)]
    held.clear()
    assert idle_bytes() == 2 * x.nbytes
    fast(x[:3])
    assert idle_bytes() == 0
    monkeypatch.setattr(Arenas, "ALWAYS_KEPT", 2**16)
    fast(x)
    assert idle_bytes() == 0  # since the call stood alone


SHARES = {
    "softmax": ops.softmax,
    "by hand": lambda scores: ops.exp(scores) / ops.exp(scores).sum(-1, keepdim=True),
    "summed over the batch": lambda scores: ops.softmax(scores).sum(0, keepdim=True),
}


@pytest.mark.parametrize("name", SHARES)
def test_a_value_that_is_computed_again_still_equals_its_maximum(name):
    def largest_share(q, k):
        return ops.max(SHARES[name](ops.matmul(q, k, transpose_y=True)), 1)

    gradient = lowered(traced(largest_share, ["b", "n", 4], ["b", "m", 4], dtype="float32"))
    forward, backward = map(pdx.compile, pdx.split(gradient))
    inputs = random_arrays((3, 10, 4), (3, 45, 4), dtype="float32")
    out, *saved = forward(*inputs)
    g = np.ones_like(out)
    expected = gradient(*inputs, g)
    assert_same(natively(pdx.compile(gradient), *inputs, g), expected)
    assert_same(natively(backward, *saved, g), expected[1:])


def test_a_lane_rounds_alike_whatever_is_beside_it():
    fast = pdx.compile(traced(lambda x: (ops.sin(x), x**1.7), [None], dtype="float32"))
    x = np.linspace(0.1, 50, 4000, dtype="float32")
    mixed = x.copy()
    mixed[::2] = np.inf  # for which a whole vector takes the slow path
    for alone, beside in zip(fast(x), fast(mixed), strict=True):
        np.testing.assert_array_equal(alone[1::2], beside[1::2])


def test_idle_memory_is_freed_before_another_program_takes_more():
    programs = [pdx.compile(traced(lambda x: x + 1, [None])) for _ in range(5)]
    x = np.zeros(10**5)
    pools = [fast._native._pools[0] for fast in programs]
    for other in list(results._pools.values()):
        list(other.drain())
    for fast in programs:
        x = fast(x)
    assert sum(len(list(pool.drain())) for pool in pools) == 1
