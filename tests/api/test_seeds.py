"""Which random numbers a call draws."""

import pickle

import numpy as np
import pytest
from compare import assert_close

import xdsl_paddle as pdx
from xdsl_paddle import ops

X = np.ones(256, "float32")
VECTOR = [pdx.InputSpec([None])]


def dropped(x):
    return ops.dropout(x, 0.5)[0]


def dropped_in_a_loop(x):
    return ops.scan(lambda h, _: (dropped(h) + h, h), x, ops.arange(0, 3))[0]


def dropped_in_a_branch(x):
    return ops.cond(x.sum() > 0, lambda: dropped(x), lambda: x)


@pdx.op
def noisy(x: pdx.Tensor) -> pdx.Tensor:
    return x * ops.uniform(x.shape)


@pytest.mark.parametrize("prepare", [lambda program: program, pdx.compile], ids=["interpreted", "compiled"])
def test_a_call_with_no_seed_draws_anew_and_a_seed_repeats(prepare):
    program = pdx.trace(dropped, VECTOR)
    run = prepare(program)
    assert len({run(X).tobytes() for _ in range(10)}) == 10
    assert run(X, seed=3).tobytes() == program(X, seed=3).tobytes() != run(X, seed=4).tobytes()


@pytest.mark.parametrize("prepare", [lambda program: program, pdx.compile], ids=["interpreted", "compiled"])
def test_an_op_with_a_seed_of_its_own_repeats_unless_the_call_has_one(prepare):
    run = prepare(pdx.trace(lambda x: (ops.dropout(x, 0.5, seed=7)[0], dropped(x)), VECTOR))
    (fixed, free), (fixed_again, free_again) = run(X), run(X)
    assert fixed.tobytes() == fixed_again.tobytes() == run(X, seed=0)[0].tobytes() != run(X, seed=1)[0].tobytes()
    assert free.tobytes() != free_again.tobytes()


@pytest.mark.parametrize(
    "function",
    [dropped, dropped_in_a_loop, dropped_in_a_branch, noisy],
    ids=lambda each: getattr(each, "__name__", str(each)),
)
@pytest.mark.parametrize("lower", [lambda program: program, pdx.decompose], ids=["grad ops", "primitives"])
def test_the_halves_of_a_split_share_their_numbers(function, lower):
    """Each function is linear, so at ones its gradient equals its value."""
    gradient = lower(pdx.vjp(pdx.trace(function, VECTOR)))
    forward, backward = pdx.split(gradient)
    if function is not noisy:
        backward = pickle.loads(pickle.dumps(backward))
    first, second = forward(X), forward(X)
    assert not np.array_equal(first[0], second[0])
    for out, *saved in (first, second):
        assert_close(backward(*saved, X), out)
    assert_close(forward(X, seed=5)[0], gradient(X, X, seed=5)[0])


def test_halves_share_their_numbers_when_compiled_narrowed_or_called_in_a_trace():
    gradient = pdx.vjp(pdx.trace(dropped_in_a_loop, VECTOR))
    forward, backward = halves = pdx.split(pdx.decompose(gradient))
    narrow = pdx.Target(pdx.PRIMITIVES, ["bool", "int32", "float32"])
    others = (pdx.split(pdx.decompose(gradient, target=target)) for target in (narrow, pdx.Target.MINIMAL))
    for first, second in (map(pdx.compile, halves), *others):
        out, *saved = first(X)
        assert_close(second(*saved, X), out)

    def both(x):
        out, *saved = forward(x)
        return out, backward(*saved, x)

    assert_close(*pdx.trace(both, VECTOR)(X))


@pytest.mark.parametrize(
    "function", [dropped, dropped_in_a_loop, noisy], ids=lambda each: getattr(each, "__name__", str(each))
)
def test_in_a_trace_a_seed_may_be_a_tensor(function):
    program = pdx.trace(function, VECTOR)
    outer = pdx.trace(lambda x, seed: program(x, seed=seed), [*VECTOR, pdx.InputSpec([], "int64")])
    assert_close(outer(X, 2**40 + 1), program(X, seed=2**40 + 1))
