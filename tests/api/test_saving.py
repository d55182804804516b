"""A program is never left beside the weights of another save."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import xdsl_paddle as pdx
from xdsl_paddle.formats import weights_file

TEXT = """func.func @main(%%w: tensor<f32> {pd.role = "parameter"}) -> tensor<f32> {
  %%c = pd.full shape = [], value = %d.0, dtype = f32 : tensor<f32>
  %%0 = pd.add %%w, %%c : tensor<f32>
  func.return %%0 : tensor<f32> }"""
FORMS = pytest.mark.parametrize("suffix", [".json", ".mlir"])


def version(number):
    """Gives 11 * number with its own weights, and something else with any others."""
    return pdx.parse(TEXT % (10 * number), {"w": np.array(number, "float32")})


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    os.mkdir(tmp_path / "work")
    monkeypatch.chdir(tmp_path / "work")


def after_each_step(monkeypatch, action):
    """Call `action` whenever a file has been renamed or removed."""
    for original in (os.replace, os.unlink):

        def step(*args, original=original):
            original(*args)
            action()

        monkeypatch.setattr(os, original.__name__, step)


@FORMS
@pytest.mark.parametrize(("last_step", "expected"), [(0, 11), (1, 11), (2, 22), (3, 22), (4, 22)])
def test_ctrl_c_leaves_one_whole_pair_and_nothing_else(monkeypatch, suffix, last_step, expected):
    pdx.save(version(1), f"m{suffix}")
    files, steps = sorted(os.listdir()), iter(range(99))

    def interrupt():
        if next(steps) == last_step:
            raise KeyboardInterrupt

    after_each_step(monkeypatch, interrupt)
    with pytest.raises(KeyboardInterrupt):
        pdx.save(version(2), f"m{suffix}")
    assert sorted(os.listdir()) == files
    assert pdx.load(f"m{suffix}")() == expected


@FORMS
@pytest.mark.parametrize("given", ["m{}", "m", "."])
def test_a_kill_at_any_step_leaves_a_whole_pair(monkeypatch, tmp_path, suffix, given):
    pdx.save(version(1), f"m{suffix}")
    moments = []
    with monkeypatch.context() as patch:
        after_each_step(patch, lambda: moments.append(shutil.copytree(".", tmp_path / str(len(moments)))))
        pdx.save(version(2), f"m{suffix}")
    for moment in moments:
        pdx.save(version(3), shutil.copytree(moment, f"{moment}.again") + f"/m{suffix}")
        assert pdx.load(f"{moment}.again")() == 33
    assert [pdx.load(moment / given.format(suffix))() for moment in moments] == [11, 11, 22, 22, 22]


@FORMS
def test_saves_at_once_take_turns(suffix):
    programs = [version(number) for number in (1, 2, 3, 4)]
    for _ in range(5):
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda program: pdx.save(program, f"m{suffix}"), programs))
        assert pdx.load(f"m{suffix}")() in (11, 22, 33, 44)


def test_a_save_from_a_signal_handler_does_not_wait_for_its_own_thread(monkeypatch):
    pdx.save(version(1), "m.mlir")
    with monkeypatch.context() as patch, pytest.raises(pdx.Error, match="in the middle of another save"):
        after_each_step(patch, lambda: pdx.save(version(3), "m.mlir"))
        pdx.save(version(2), "m.mlir")
    assert pdx.load("m.mlir")() == 11


def test_a_load_notices_a_save_between_its_two_files(monkeypatch):
    pdx.save(version(1), "m.json")
    read_weights = weights_file.read_weights
    monkeypatch.setattr(
        weights_file, "read_weights", lambda *args: pdx.save(version(2), "m.json") or read_weights(*args)
    )
    with pytest.raises(pdx.Error, match="saved anew while it was read"):
        pdx.load("m.json")


@FORMS
def test_a_save_through_a_link_replaces_the_pair_that_it_leads_to(suffix):
    os.mkdir("runs")
    pdx.save(version(1), f"runs/a{suffix}")
    os.symlink(f"runs/a{suffix}", f"latest{suffix}")
    pdx.save(version(2), f"latest{suffix}")
    assert pdx.load(f"runs/a{suffix}")() == pdx.load(f"latest{suffix}")() == 22
    assert sorted(os.listdir()) == [f"latest{suffix}", "runs"]


def test_both_files_may_be_links():
    pdx.save(version(1), "a.json")
    os.symlink("a.json", "latest.json")
    os.symlink("a.pdiparams", "latest.pdiparams")
    pdx.save(version(2), "latest.json")
    assert pdx.load("a.json")() == pdx.load("latest.json")() == 22


def test_links_that_would_split_a_pair_are_refused():
    pdx.save(version(1), "a.json")
    pdx.save(version(2), "b.json")
    os.remove("b.json")
    os.symlink("a.json", "b.json")
    with pytest.raises(pdx.Error, match="both pass for its weights"):
        pdx.save(version(3), "b.json")
    with pytest.warns(UserWarning, match=r"takes b\.pdiparams"):
        assert pdx.load("b.json")() == 12
    shutil.copy("a.json", "c.json")
    os.symlink("a.pdiparams", "c.pdiparams")
    with pytest.raises(pdx.Error, match="another program's weights"):
        pdx.save(version(3), "c.json")
    assert pdx.load("a.json")() == 11


def test_weights_may_be_replaced_on_purpose():
    pdx.save(version(1), "a.json")
    pdx.save(version(2), "b.json")
    Path("b.pdiparams").replace("a.pdiparams")
    assert pdx.load("a.json")() == 12
