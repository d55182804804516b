"""IREE compiles and runs the recorded cases' gradients."""

import pytest
from recorded import Case, find_cases
from support import CONFORMANCE

pytest.importorskip("iree.compiler")
import run_on_iree

MLP, ENCODER = (CONFORMANCE / "models" / f"{name}.npz" for name in ("mlp_classifier", "transformer_encoder"))
# Each takes IREE two seconds to compile. `tools/run_on_iree.py` runs whole folders.
CASES = [*find_cases([CONFORMANCE / "core"])[::8], Case(MLP)]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_on_the_cpu(case):
    run_on_iree.check_on_cpu(case)


def test_the_encoder_compiles_for_cuda():
    assert b".target sm_80" in run_on_iree.compile_program(Case(ENCODER).lowered, run_on_iree.CUDA)
