"""The recorded cases, lowered to small targets."""

import numpy as np
import pytest
from compare import listed
from recorded import find_cases
from support import CONFORMANCE, op_names

import xdsl_paddle as pdx

NARROW = pdx.Target(
    (pdx.PRIMITIVES - {"pd.argsort", "pd.put_along_axis"}) | {"conv2d", "softmax"}, ["float32", "int32", "bool"]
)
QUICK = 60  # one case in so many runs by default

pytestmark = pytest.mark.conformance


def cases(*folders):
    found = find_cases(CONFORMANCE / folder for folder in folders)
    return [
        pytest.param(case, id=case.name, marks=[pytest.mark.slow] if place % QUICK else [])
        for place, case in enumerate(found)
    ]


@pytest.mark.parametrize("case", cases("core", "ops", "edges", "models")[::2])
def test_on_the_minimal_target(case):
    low = pdx.decompose(case.gradient, target=pdx.Target.MINIMAL)
    assert set(op_names(low)) <= pdx.Target.MINIMAL.ops
    for run in case.runs:
        case.compare(run, low(*run.arguments))


@pytest.mark.parametrize("case", cases("models"))
def test_on_a_narrow_target(case):
    low = pdx.decompose(case.gradient, target=NARROW)
    assert {"pd.conv2d", "pd.softmax"} & set(op_names(case.gradient)) <= set(op_names(low)) <= NARROW.ops
    assert "i64>" not in str(low) and "f64>" not in str(low)
    for run in case.runs:
        pairs = zip(listed(low(*run.arguments)), run.expected, strict=True)
        case.compare(run, [np.asarray(got, want.dtype) for got, want in pairs])
