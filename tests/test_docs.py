"""The Python blocks of each page run, in order, from the root of a checkout."""

import inspect
import re
import runpy

import pytest
from docs_support import pages_with, run_page
from support import ROOT

import xdsl_paddle as pdx


@pytest.mark.parametrize("page", pages_with("python"), ids=lambda page: page.name)
def test_code_blocks_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "pdx" in run_page(page, "python")


def test_the_main_job(capsys):
    runpy.run_path(str(ROOT / "examples" / "main_job.py"))
    assert "batch 100: dx (100, 4) and dw (4, 8) agree" in capsys.readouterr().out


def test_the_op_reference_is_up_to_date():
    generator = runpy.run_path(str(ROOT / "docs" / "op_reference.py"))
    assert generator["PAGE"].read_text() == generator["page"](), "run: python docs/op_reference.py"


def test_training_follows_paddle(capsys, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    runpy.run_path(str(ROOT / "examples" / "train_transformer.py"))
    assert "follows Paddle's for all 40 steps" in capsys.readouterr().out


def test_the_physics_informed_network_finds_the_sine(capsys):
    runpy.run_path(str(ROOT / "examples" / "physics.py"))
    printed = capsys.readouterr().out
    assert float(re.search(r"within (\S+) of sin", printed)[1]) < 0.02
    assert "of 32 per-sample gradients" in printed


def test_the_api_page_has_every_public_name_with_its_signature():
    page = (ROOT / "docs" / "api.md").read_text()
    for name in pdx.__all__:
        assert re.search(rf"\b{name}\b", page), name
    listed = re.findall(r"^\| `(\w+)(\(.*?\))` \|", page.partition("## Program")[0], re.MULTILINE)
    assert len(listed) > 10
    for name, documented in listed:
        signature = inspect.signature(getattr(pdx, name))
        plain = [parameter.replace(annotation=parameter.empty) for parameter in signature.parameters.values()]
        assert str(inspect.Signature(plain)) == documented
