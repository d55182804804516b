"""Paddle runs our export of the recorded cases' gradients."""

import pytest
from recorded import find_cases
from support import CONFORMANCE

pytest.importorskip("paddle")
import run_on_paddle

CASES = find_cases([CONFORMANCE / "core", CONFORMANCE / "models", CONFORMANCE / "control_flow"])


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_on_paddle(case):
    run_on_paddle.check(case)
