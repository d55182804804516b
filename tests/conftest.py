"""Marks the tests by where they are, and holds the fixtures that several folders use."""

import gc
import os
import zlib
from pathlib import Path

import pytest

from xdsl_paddle import ops
from xdsl_paddle.dialects.shapes.dims import provably_differ
from xdsl_paddle.lowering.simplify.folds import FOLDS

os.environ["JAX_NUM_CPU_DEVICES"] = "4"  # JAX reads it once, when any test first uses it

PEERS = Path(__file__).parent / "peers"
# Long series, which put every op or layer through one check.
SWEEPS = (
    "dialects/test_ops.py",
    "test_what_was_proved_still_is",
    "test_an_expansion_passes_check",
    "test_the_rules_pass",
    "peers/test_to_static_sweep.py",
    "peers/test_recorded_on_iree.py",
)


def pytest_addoption(parser):
    parser.addoption("--half", type=int, choices=[0, 1], help="run only this half of each long series")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Compiled code stays out of the user's own cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDSL_PADDLE_CACHE", str(tmp_path_factory.mktemp("compiled")))
        yield


@pytest.fixture
def eager_threads(monkeypatch):
    """Native code shares even the smallest work among its threads, and takes one channel at a time."""
    monkeypatch.setattr("xdsl_paddle.native.runtime.control.MIN_TRIP_BYTES", 0)
    monkeypatch.setattr("xdsl_paddle.native.kernels.launch.MIN_WORK", 1)


@pytest.fixture
def careless_fold(monkeypatch):
    """A fault that Paddle has merged: a gradient is passed through where the shapes are merely compatible."""
    right = FOLDS[ops.reduce_as].function

    def wrong(x, target):
        compatible = x.ndim == len(target) and not any(map(provably_differ, x.shape, target))
        return x if compatible else right(x, target)

    monkeypatch.setattr(FOLDS[ops.reduce_as], "function", wrong)


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(config, items):
    half = config.getoption("half")
    for item in items:
        if item.path.is_relative_to(PEERS):
            item.add_marker(pytest.mark.peer)
        is_in_sweep = hasattr(item, "callspec") and any(name in item.nodeid for name in SWEEPS)
        if half is not None and is_in_sweep and zlib.crc32(item.nodeid.encode()) % 2 != half:
            item.add_marker(pytest.mark.skip(reason="it is in the other half"))


def pytest_collection_finish():
    """IR is many small objects with cycles. The collector would scan those, and all the tests, again and again."""
    gc.freeze()
    gc.set_threshold(50_000, 10, 10)


def pytest_unconfigure():
    gc.unfreeze()
