"""The audit of Paddle's decompositions finds what is known to be wrong in 3.3.1, and passes what is right."""

import re
import subprocess
import sys

import pytest
from support import ROOT


def test_the_audit():
    if pytest.importorskip("paddle").__version__ != "3.3.1":
        pytest.skip("the findings are those of Paddle 3.3.1")
    expected = {"add": "ok", "elementwise_pow": "WRONG", "fmax": "WRONG", "fmin": "WRONG"}
    command = [sys.executable, ROOT / "examples" / "audit_paddle.py", *expected]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert dict(re.findall(r"^(\w+): (.*)$", output, re.MULTILINE)) == expected
    assert re.search(r"elementwise_pow: WRONG\n(    .*\n)*      decomposed .*nan", output)
