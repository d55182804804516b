"""Calling a program, assigning its weights, copying it and pickling it."""

import copy
import pickle

import numpy as np
import pytest
from support import traced

import xdsl_paddle as pdx
from xdsl_paddle import Tensor, ops

TEXT = """func.func @main(%x: tensor<f32>, %weight: tensor<f32> {pd.role = "parameter"}) -> tensor<f32> {
  %0 = pd.multiply %x, %weight : tensor<f32>
  func.return %0 : tensor<f32> }"""


def scaling(by):
    return pdx.parse(TEXT, {"weight": np.array(by, "float32")})


def unpickled(value):
    return pickle.loads(pickle.dumps(value))


@pdx.op
def cube(x: Tensor) -> Tensor:
    return x * x * x


def fourth_power(x: Tensor) -> Tensor:
    return x * x * x * x


def test_new_parameters_reach_the_other_half_and_the_compiled_program():
    program = pdx.decompose(pdx.vjp(scaling(1), "x"))
    (forward, backward), fast = pdx.split(program), pdx.compile(program)
    forward.parameters = {"weight": np.float32(5)}
    assert (backward(1.0), fast(1.0, 1.0)) == (5, (1, 1))
    old, program.parameters = program.parameters, {"weight": np.float32(7)}
    assert fast(1.0, 1.0) == (7, 7)
    fast.parameters = old
    assert program(1.0, 1.0) == (1, 1)
    with pytest.raises(pdx.Error, match="must map names to arrays"):
        program.parameters = [1]


def test_a_key_that_names_no_weight_draws_a_warning():
    program = scaling(2)
    program.parameters["wieght"] = np.float32(5)
    with pytest.warns(UserWarning, match=r"'wieght', which names no weight.*weight"):
        assert program(1.0) == 2


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, unpickled])
@pytest.mark.parametrize("make", [lambda program: program, pdx.compile], ids=["interpreted", "compiled"])
def test_a_copy_runs_and_has_parameters_of_its_own(make, duplicate):
    program = make(scaling(2))
    assert program(3.0) == 6
    twin = duplicate(program)
    assert type(twin) is type(program) and twin(3.0) == 6
    twin.parameters["weight"] = np.float32(5)
    assert (program(3.0), twin(3.0)) == (6, 15)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, unpickled])
def test_halves_that_are_copied_together_stay_together(duplicate):
    halves = pdx.split(pdx.decompose(pdx.vjp(scaling(1), "x")))
    forward, backward = duplicate(halves)
    forward.parameters["weight"][...] = 5
    assert (backward(1.0), halves[1](1.0)) == (5, 1)


def test_a_users_op_is_pickled_by_name():
    assert unpickled(pdx.grad(traced(cube, [])))(2.0) == 12
    assert unpickled(pdx.grad(traced(pdx.op(fourth_power), [])))(2.0) == 32

    @pdx.op
    def local(x: Tensor) -> Tensor:
        return x + x

    assert copy.deepcopy(traced(local, []))(2.0) == 4
    with pytest.raises(pdx.Error, match=r"user\.local cannot be pickled"):
        pickle.dumps(traced(local, []))


def test_arguments_go_by_name_too():
    program = traced(lambda a, b: a - b, [], [])
    assert program(5.0, x1=2.0) == program(x1=2.0, x0=5.0) == 3
    for args, named, cause in [
        ((5.0,), {"y": 2.0}, "no argument 'y'; the choices are x0, x1"),
        ((5.0,), {"x0": 2.0}, "x0 is given twice"),
        ((), {"x1": 2.0}, r"x0: float64\[\] is not given"),
    ]:
        with pytest.raises(pdx.Error, match=cause):
            program(*args, **named)


def test_ordinary_mistakes_are_our_errors():
    with pytest.raises(pdx.Error, match="cannot be called on 1 inputs: missing a required argument: 'y'"):
        traced(lambda x, y: x, [3])
    with pytest.raises(pdx.Error, match="takes a function"):
        traced(None, [3])
    with pytest.raises(pdx.Error, match="out of memory"):
        traced(lambda x: ops.tile(x, [10**14, 1]), [None, 3])(np.ones((1, 3)))
