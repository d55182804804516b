import operator

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import xdsl_paddle as pdx
from xdsl_paddle.dialects.shapes.dims import (
    bcast,
    bounds,
    largest,
    provably_differ,
    provably_nonnegative,
    smallest,
    substitute,
    symbol,
)
from xdsl_paddle.dialects.shapes.syntax import parse_dim

a = symbol("a")
b = symbol("b")
FUNCTIONS = [(operator.add,) * 2, (operator.sub,) * 2, (operator.mul,) * 2, (largest, max), (smallest, min)]
trees = st.recursive(
    st.sampled_from("ab") | st.integers(-4, 4),
    lambda inner: (
        st.tuples(st.sampled_from(FUNCTIONS), inner, inner)
        | st.tuples(
            st.sampled_from([(operator.floordiv,) * 2, (operator.mod,) * 2]), inner, st.sampled_from([-2, 2, 3, 4])
        )
    ),
    max_leaves=8,
)


def evaluate(tree, leaves, side):
    if isinstance(tree, tuple):
        return tree[0][side](evaluate(tree[1], leaves, side), evaluate(tree[2], leaves, side))
    return leaves.get(tree, tree)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(trees)
def test_the_normal_form_and_its_proofs_agree_with_integers(tree):
    dim = evaluate(tree, {"a": a, "b": b}, 0)
    reread = parse_dim(str(dim))
    for sizes in ({"a": i, "b": j} for i in (0, 1, 2, 3, 7) for j in (0, 1, 4, 5)):
        value = evaluate(tree, sizes, 1)
        assert substitute(dim, sizes) == substitute(reread, sizes) == value
        assert bounds(dim)[0] <= value <= bounds(dim)[1]
        assert value >= 0 or not provably_nonnegative(dim)
        assert value != 1 or not provably_differ(dim, 1)


def test_equal_sizes_have_one_form():
    assert (a + b) * (a - b) == a * a - b * b
    assert (a * b * 256) // (4 * b) == 64 * a
    assert ((a - 1) // 2 + 1 - 1) // 2 + 1 == (a + 3) // 4
    assert bcast(a, bcast(b, a), 1) == bcast(b, a)


def test_a_broadcast_is_not_a_maximum():
    assert substitute(bcast(a, b), {"a": 1, "b": 0}) == 0
    assert bcast(a, b) not in (a, b, largest(a, b))


def test_a_symbolic_dim_has_no_truth_value():
    with pytest.raises(pdx.Error, match="no truth value"):
        bool(a)
