import numpy as np
import pytest
from compare import assert_close
from random_programs import RandomProgram
from random_stacks import run_stack
from support import seeds

import xdsl_paddle as pdx
from xdsl_paddle.dialects.ir.analysis import Analysis
from xdsl_paddle.dialects.ir.signature import main_function
from xdsl_paddle.dialects.shapes.dims import depends_on_data, substitute
from xdsl_paddle.interp.eager import Eager

SEEDS = seeds(30, quick=6)


@pytest.mark.parametrize("seed", SEEDS)
def test_proofs_hold_and_refuse_only_what_the_ops_refuse(seed):
    random = RandomProgram(seed)
    program = random.program
    analysis = Analysis(main_function(program.module))
    for inputs in random.input_sets(12):
        try:  # on arrays, where no proof takes part
            with Eager() as eager, np.errstate(all="ignore"):
                expected = [result.value for result in random.function(*map(eager.wrap, inputs))]
        except pdx.Error:
            with pytest.raises(pdx.Error):
                program(*inputs)
            continue
        sizes, actual = dict(program.checker(inputs, {})[1]), {}
        results = program.executable(
            inputs, Eager(), watch=lambda op, arrays, seen=actual: seen.update(zip(op.results, arrays, strict=True))
        )
        assert_close(results, expected, 1e-9, 1e-9)
        for value, array in actual.items():
            tensor = analysis.tensors[value]
            claims = list(zip(tensor.shape, array.shape, strict=True))
            if tensor.elements is not None:
                claims += zip(tensor.elements.flat, array.ravel().tolist(), strict=True)
            for dim, size in claims:
                # A size that depends on data must at least be the same wherever it appears.
                assert (sizes.setdefault(f"={dim}", size) if depends_on_data(dim) else substitute(dim, sizes)) == size


@pytest.mark.parametrize("seed", SEEDS)
def test_simplified_equals_unsimplified(seed):
    random = RandomProgram(seed)
    gradient = pdx.vjp(random.program)
    simple, low = pdx.decompose(random.program), pdx.decompose(gradient)
    forward, backward = (pdx.parse(str(half)) for half in pdx.split(low, save_all=seed % 3 == 0))
    runs = list(random.runs())
    assert runs
    for inputs, cotangents in runs:
        expected = gradient(*inputs, *cotangents)
        assert_close(low(*inputs, *cotangents), expected, 1e-9, 1e-9)
        first = forward(*inputs)
        assert_close(
            [*first[: len(cotangents)], *backward(*first[len(cotangents) :], *cotangents)], expected, 1e-9, 1e-9
        )
        for array in inputs:
            array[random.rng.random(array.shape) < 0.2] = random.rng.choice([np.nan, np.inf, -np.inf, 0.0])
        try:
            expected = random.program(*inputs)
        except pdx.Error:  # a mask now selects another count
            continue
        assert_close(simple(*inputs), expected, 1e-9, 1e-9)


@pytest.mark.parametrize("seed", seeds(40, quick=3))
def test_stacked_transformations(seed):
    assert run_stack(seed).runs
