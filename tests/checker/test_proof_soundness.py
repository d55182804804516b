"""The trusted base: its meanings against the kernels, and its verdict on gradients that are wrong."""

import math
from itertools import islice, product

import numpy as np
import pytest
from case import all_cases, case_names, cotangents, run
from compare import assert_close
from mutants import wrong_mutants
from support import ROOT, traced
from term_values import Point

import xdsl_paddle as pdx
from xdsl_paddle import ops
from xdsl_paddle.checker.prove import attempts
from xdsl_paddle.checker.prove.trusted.algebra import index_of, learn
from xdsl_paddle.checker.prove.trusted.calculus import Derivative
from xdsl_paddle.checker.prove.trusted.meaning import MEANINGS
from xdsl_paddle.checker.prove.trusted.programs import DecodedFunction, Machine, any_inputs
from xdsl_paddle.checker.prove.trusted.sizes import Split
from xdsl_paddle.checker.prove.trusted.terms import as_term
from xdsl_paddle.checker.prove.trusted.values import Role, for_all
from xdsl_paddle.checker.prove.trusted.world import World, world
from xdsl_paddle.dialects.core.traits import Elementwise, Random
from xdsl_paddle.dialects.ir.signature import main_function

# Each op of which every row was proved, with the number of its rows, and how. `benchmarks/proofs.py` writes the file.
LISTED = list(map(str.split, (ROOT / "docs" / "proved.txt").read_text().splitlines()))
PROVED = [op for op, _, _ in LISTED]
PROVED_WHOLE = [op for op, _, how in LISTED if how == "whole"]
CASES = all_cases()
HAVE_MEANINGS = {op.name.removeprefix("pd.") for op in MEANINGS if not op.has(Random)}


def in_its_case(function, point):
    """The symbolic run in the case of the sizes that `point` falls into."""
    while True:
        try:
            return Machine().run(function, any_inputs(function.signature))
        except Split as split:
            holds = point(split.condition)
            world().assume(split.condition if holds else 1 - split.condition)
            if holds and split.solved:
                learn(*split.solved)


def is_met(need, point):
    for at in product(*(range(int(point(over.range))) for over in need.variables)):
        places = dict(zip(need.variables, at, strict=True))
        if all(point(guard, places) for guard in need.guards) and not point(need.claim, places):
            return False
    return True


def by_the_meanings(program, arrays):
    """The results, and whether the program is said to be in its domain."""
    function = DecodedFunction(main_function(program.module))
    point = Point(program.checker(arrays, {})[1], dict(zip(program.input_names, arrays, strict=True)))
    with World(math.inf).entered():
        symbolic, results = in_its_case(function, point), []
        needs = list(symbolic.checks)
        for out in symbolic.outputs:
            variables, shape = out.variables("i"), [int(point(size)) for size in out.shape]
            value = out[index_of(variables)]
            needs += for_all(variables, value.needs)
            elements = [point(value.term, dict(zip(variables, at, strict=True))) for at in np.ndindex(*shape)]
            results.append(np.array(elements, object).reshape(shape).astype(out.dtype))
        in_domain = all(is_met(need, point) for need in needs if need.role in (Role.DOMAIN, Role.FINITE))
        assert not in_domain or all(is_met(need, point) for need in needs if need.role is Role.LEMMA)
        return results, in_domain


def has_a_meaning(case):
    takes_complex = any("complex" in str(x.dtype) for x in case.inputs)
    is_product = case.attributes.get("reduce") in ("mul", "multiply")
    is_integer_power = case.op == "elementwise_pow" and case.inputs[0].dtype != "float64"
    reads_upper_triangle = case.attributes.get("UPLO") == "U"
    return case.op in HAVE_MEANINGS and not (takes_complex or is_product or is_integer_power or reads_upper_triangle)


ROWS = {name: case for name, case in zip(case_names(CASES), CASES, strict=True) if has_a_meaning(case)}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[] if name.endswith("-1") else pytest.mark.slow) for name in ROWS]
)
def test_a_meaning_against_its_kernel(name):
    """With every dim symbolic, so that the simplifications of terms are tested too."""
    case, compared = ROWS[name], 0
    program = pdx.decompose(case.program(), target=pdx.Target(MEANINGS))
    for sizes in [case.sizes(), *case.edge_sizes()]:
        arrays = [np.where(np.isfinite(x), x, 7).astype(x.dtype) for x in case.arrays(sizes)]
        results, in_domain = by_the_meanings(program, arrays)
        if in_domain:
            compared += 1
            assert_close(results, run(program, *arrays), 1e-6, 1e-9, what=f"at {sizes}:")
    assert compared


@pytest.mark.parametrize(
    "name",
    ["solve-1", "slogdet_v2-1", "cholesky-2", "eigh-1", "svd-2", "svd-3", "lgamma-1", "i0-1", "i1-1", "erfinv-1"],
)
def test_the_calculus_of_a_function_against_differences_of_its_kernel(name):
    case = ROWS[name]
    program, arrays = pdx.decompose(case.program(), target=pdx.Target(MEANINGS)), case.arrays()
    function, x, step = DecodedFunction(main_function(program.module)), arrays[0], 1e-6
    point = Point(program.checker(arrays, {})[1], dict(zip(program.input_names, arrays, strict=True)))
    with World(math.inf).entered():
        outputs = in_its_case(function, point).outputs
        for moved in list(np.ndindex(x.shape))[-2:]:  # the last row of a matrix, which lies in its lower triangle
            nudge = np.zeros_like(x)
            nudge[moved] = step
            above, below = (run(program, x + sign * nudge, *arrays[1:]) for sign in (1, -1))
            slope = Derivative("x0", [as_term(place) for place in moved])
            for out, high, low in zip(outputs, above, below, strict=True):
                variables = out.variables("i")
                term = slope(out[index_of(variables)].term)
                found = [float(point(term, dict(zip(variables, at, strict=True)))) for at in np.ndindex(high.shape)]
                assert_close(np.reshape(found, high.shape), (high - low) / (2 * step), 1e-5, 1e-6)


def test_every_meaning_has_a_row():
    assert {case.op for case in ROWS.values()} == HAVE_MEANINGS


@pytest.mark.slow
@pytest.mark.parametrize(
    "op", ["softmax", "layer_norm", "conv2d", "max", "gelu", "tile", "topk", "masked_select", "cholesky"]
)
def test_the_terms_of_a_whole_gradient(op):
    case = next(case for case in CASES if case.op == op)
    gradient, arrays = pdx.decompose(pdx.vjp(case.program())), case.arrays()
    arrays += cotangents(run(case.program(), *arrays))
    results, in_domain = by_the_meanings(gradient, arrays)
    assert in_domain
    assert_close(results, run(gradient, *arrays), 1e-6, 1e-9)


@pytest.mark.parametrize(
    "name",
    sorted(
        op.name[3:]
        for op in MEANINGS
        if op.has(Elementwise) and op.differentiable and op is not ops.where and op is not ops.cast
    ),
)
def test_what_is_not_finite_is_outside_the_domain(name):
    op = getattr(ops, name)
    count = sum(param.is_tensor for param in op.params)
    program = traced(op, *[[]] * count)
    for numbers in product([-2.5, -1, 0, 0.5, 2], repeat=count):
        arrays = [np.array(float(number)) for number in numbers]
        (result,), in_domain = by_the_meanings(program, arrays)
        if in_domain:
            assert_close(result, program(*arrays), 1e-9, 1e-12, what=str(numbers))
        else:
            assert not np.isfinite(program(*arrays)) or (name == "elementwise_pow" and numbers[0] < 0), numbers


def rows_of(op):
    return [case for case in CASES if case.op == op and any("float" in str(x.dtype) for x in case.inputs)]


@pytest.mark.slow
@pytest.mark.parametrize("op", PROVED)
def test_what_was_proved_still_is(op, monkeypatch):
    """One row of each op. `benchmarks/proofs.py` proves them all."""
    if op not in PROVED_WHOLE:  # no time is spent on the attempts that are known to fail
        for share in ("SHARE_OF_THE_WHOLE", "SHARE_OF_A_FIRST_SEARCH", "SHARE_OF_A_PART"):
            monkeypatch.setattr(attempts, share, 0)
    proofs = (pdx.prove(case.program(), timeout=480) for case in rows_of(op))
    assert any(proof and not (proof.trusted and op in PROVED_WHOLE) for proof in proofs)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_no_wrong_mutant_is_proved(seed):
    """`benchmarks/proofs.py --mutants 1000` runs more."""
    cases = [case for op in PROVED_WHOLE for case in rows_of(op)]
    for _, subject, mutant in islice(wrong_mutants(cases, seed), 12):
        assert not subject.is_proved(mutant, seconds=3), str(mutant)
