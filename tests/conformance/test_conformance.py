"""Holds every recorded case, in five stages, against Paddle's values. README.md describes the cases."""

from functools import lru_cache, partial
from pathlib import Path

import pytest
from compare import listed
from native_support import natively
from recorded import Case
from support import op_names

import xdsl_paddle as pdx

HERE = Path(__file__).parent
# The folders that run. One case in every n of each is quick to run, and the others are marked slow.
FOLDERS = {
    "core": 12,
    "ops": 40,
    "edges": 4,
    "models": 8,
    "paddle_backward": 4,
    "versions": 3,
    "faults": 4,
    "control_flow": 8,
    "science": 13,
    "detection": 6,
    "training": 6,
}
MAY_USE_LIBRARY_OPS = ("science", "detection")
CONTROL_FLOW = {"pd.if", "pd.while", "pd.scan", "pd.yield", "pd.condition"}

pytestmark = pytest.mark.conformance


def grad(case):
    return case.gradient


def primitive(case):
    allowed = pdx.PRIMITIVES | CONTROL_FLOW
    if case.path.parent.name in MAY_USE_LIBRARY_OPS:
        allowed |= pdx.LIBRARY_OPS
    assert set(op_names(case.lowered)) <= allowed
    return case.lowered


def text(case):
    printed = str(case.lowered)
    parsed = pdx.parse(printed, parameters=case.lowered.parameters)
    assert str(parsed) == printed
    return parsed


def split(case):
    forward, backward = pdx.split(case.lowered)
    count = len(forward.input_names)

    def in_two_steps(*arguments):
        results = listed(forward(*arguments[:count]))
        outputs, saved = results[: case.output_count], results[case.output_count :]
        return outputs + listed(backward(*saved, *arguments[count:]))

    return in_two_steps


def native(case):
    fast = pdx.compile(case.lowered)
    assert set(fast.numpy_ops).isdisjoint(pdx.PRIMITIVES)
    return partial(natively, fast)


@lru_cache(maxsize=1)  # the stages of a case follow one another
def opened(path):
    return Case(path)


def stages_of_cases():
    for folder, every in FOLDERS.items():
        paths = sorted((HERE / folder).glob("*.npz"))
        assert paths, folder
        for place, path in enumerate(paths):
            marks = [pytest.mark.slow] if place % every else []
            for stage in (grad, primitive, text, split, native):
                if stage is not split or opened(path).meta["wrt"]:
                    yield pytest.param(path, stage, marks=marks, id=f"{folder}/{path.stem}-{stage.__name__}")


@pytest.mark.parametrize(("path", "stage"), list(stages_of_cases()))
def test_case(path, stage):
    case = opened(path)
    function = stage(case)  # built once, for all the shapes
    for run in case.runs:
        before = [array.tobytes() for array in run.arguments]
        case.compare(run, function(*run.arguments))
        assert [array.tobytes() for array in run.arguments] == before, "an argument was overwritten"
