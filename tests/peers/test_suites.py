"""A few models of Paddle's own suites train through `to_static` as they do in eager mode."""

import json
import subprocess
import sys

import pytest
from support import ROOT

pytest.importorskip("paddle")
FOLDER = ROOT / "benchmarks" / "suites"


@pytest.mark.slow
@pytest.mark.parametrize(("name", "suite"), [("llama", "paddlenlp"), ("pinn", "paddlesci")])
def test_a_model_is_one_graph_that_agrees(name, suite):
    subprocess.run(
        [sys.executable, "-c", f"import installing; installing.install([{suite!r}])"], cwd=FOLDER, check=True
    )
    command = [sys.executable, FOLDER / "train.py", name, "--steps", "1", "--json", "float32"]
    row = json.loads(subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()[-1])
    assert (row["compilations"], row["python"]) == (1, {})
    assert row["gap"] < 1e-4
