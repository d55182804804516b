"""Shape analysis ends, and stays sound, on any set of equalities."""

import numpy as np
import pytest
from support import traced

import xdsl_paddle as pdx
from xdsl_paddle import ops
from xdsl_paddle.dialects.shapes.dims import bcast, evaluate, largest, provably_nonnegative, smallest, symbol
from xdsl_paddle.dialects.shapes.facts import Facts

NAMES = "abcdem"


def random_dim(rng, sizes, depth):
    if not depth:
        return symbol(rng.choice(list(NAMES))) if rng.random() < 0.85 else int(rng.integers(4))
    a = random_dim(rng, sizes, depth - 1)
    b = random_dim(rng, sizes, rng.integers(depth))
    choices = [a, a + b, a * b, a // int(rng.integers(2, 4)), largest(a, b), smallest(a, b), largest(a - b, 0)]
    if len({evaluate(a, sizes), evaluate(b, sizes)} - {1}) < 2:
        choices += [bcast(a, b)] * 4
    return choices[rng.integers(len(choices))]


@pytest.mark.parametrize("seed", range(40))
def test_resolving_keeps_every_value(seed):
    """The equalities are those that happen to hold at some sizes, so many of them go in circles."""
    rng = np.random.default_rng(seed)
    sizes = dict(zip(NAMES, rng.integers(1, 4, len(NAMES)).tolist(), strict=True))
    dims = [random_dim(rng, sizes, rng.integers(3)) for _ in range(30)]
    facts = Facts()
    for _ in range(60):
        a, b = (dims[index] for index in rng.integers(len(dims), size=2))
        if evaluate(a, sizes) == evaluate(b, sizes):
            facts.require(a, "==", b)
    assert facts.equalities.version > 0
    assert [evaluate(facts.resolve(dim), sizes) for dim in dims] == [evaluate(dim, sizes) for dim in dims]


def test_masked_and_plain_parts_join():
    def joined(a, b, m):
        return ops.concat([a * m, b * m], 1), ops.concat([a, b], 1)

    a = np.full((2, 3), 2.0)
    b = np.full((2, 3), 3.0)
    m = np.full((1, 3), 5.0)
    masked, plain = pdx.decompose(traced(joined, *[[None, 3]] * 3))(a, b, m)
    np.testing.assert_array_equal(masked, np.hstack([a * m, b * m]))
    np.testing.assert_array_equal(plain, np.hstack([a, b]))


def test_a_proof_gives_up():
    """Thirty maxima have a billion cases."""
    parts = [largest(symbol(f"a{index}"), symbol(f"b{index}")) for index in range(30)]
    assert not provably_nonnegative(symbol("n") - sum(parts), 30)


def test_slices_of_one_length_are_proven_equal():
    def smooth(x):
        for _ in range(4):
            x = x[1:-1] + x[2:] + x[:-2]
        return x

    program = traced(smooth, ["n"])
    assert "reduce_as" not in str(pdx.decompose(pdx.vjp(program)))
    for size in (0, 3, 8, 11):
        np.testing.assert_array_equal(program(np.arange(size) * 1.0), smooth(np.arange(size) * 1.0))


def test_a_scope_reads_facts_and_adds_none():
    a, b, c = map(symbol, "abc")
    facts = Facts()
    facts.require(a, "==", b)
    scope = facts.scope()
    scope.require(a, "==", c)
    assert scope.resolve(a) == scope.resolve(b) != scope.resolve(c)
    assert list(map(str, facts.requirements)) == ["a == b"]
