"""The audit of Paddle's decompositions finds what the manual says is wrong in 3.3.1, and passes what is right."""

import re
import subprocess
import sys

import pytest
from support import ROOT


def test_the_audit():
    if pytest.importorskip("paddle").__version__ != "3.3.1":
        pytest.skip("the findings are those of Paddle 3.3.1")
    page = (ROOT / "docs" / "paddle-audit.md").read_text()
    wrong = re.findall(r"^\| `(\w+)`", page.split("\n## ")[1], re.MULTILINE)  # the table of the first section
    assert {"elementwise_pow", "fmax", "fmin"} <= set(wrong)
    expected = {"add": "ok", "scatter": "shared with the kernel"} | dict.fromkeys(wrong, "WRONG")
    command = [sys.executable, ROOT / "examples" / "audit_paddle.py", *expected]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert dict(re.findall(r"^(\w+): (.*)$", output, re.MULTILINE)) == expected
    assert re.search(r"elementwise_pow: WRONG\n(    .*\n)*      decomposed .*nan", output)
