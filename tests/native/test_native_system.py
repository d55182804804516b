"""Threads, and what native code asks of the operating system."""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from support import traced

import xdsl_paddle as pdx
from xdsl_paddle.native import cpu
from xdsl_paddle.native.codegen import jit
from xdsl_paddle.native.cpu import system
from xdsl_paddle.native.kernels.fused import write_fill

DOUBLE = traced(lambda x: x * 2, [None])
LARGE = np.ones(2**21)
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")


@on_linux
def test_helper_threads_outlive_a_call_and_sleep():
    def threads():
        return set(Path("/proc/self/task").iterdir())

    fast = pdx.compile(DOUBLE, threads=3)
    fast(LARGE)
    after_one = threads()
    assert (fast(LARGE) == 2).all() and threads() <= after_one and len(after_one) >= 3
    time.sleep(0.05)
    start = time.process_time()
    time.sleep(0.2)
    assert time.process_time() - start < 0.05


@on_linux
@pytest.mark.skipif("UNDER_QEMU" in os.environ, reason="qemu-user aborts if the child of a fork starts a thread")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_of_a_fork_starts_helpers_of_its_own():
    fast = pdx.compile(DOUBLE, threads=3)
    fast(LARGE)
    if not (child := os.fork()):
        before = len(os.listdir("/proc/self/task"))
        is_right = (fast(LARGE) == 2).all()
        os._exit(0 if is_right and len(os.listdir("/proc/self/task")) == before + 2 else 1)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("0::/", {"cpu.max": "250000 100000\n"}, 3),
        ("0::/pod/box", {"pod/cpu.max": "200000 100000", "pod/box/cpu.max": "max 100000"}, 2),
        ("0::/", {"cpu.max": "max 100000"}, 8),
        ("3:cpu,cpuacct:/a\n1:pids:/", {"cpu,cpuacct/cpu.cfs_quota_us": "5", "cpu,cpuacct/cpu.cfs_period_us": "10"}, 1),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "10"}, 8),
        ("0::/", {"cpu.max": "1600000 100000"}, 8),
    ],
)
def test_the_cores_are_those_of_the_affinity_and_the_quota(groups, files, cores, tmp_path, monkeypatch):
    for name, text in {"own": groups, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(system, "GROUPS", tmp_path)
    monkeypatch.setattr(system, "OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    assert system.usable_cores() == cores


def test_the_caches_are_the_cpus_own(tmp_path, monkeypatch):
    for index, row in enumerate([("1", "Data", "48K"), ("1", "Instruction", "32K"), ("2", "Unified", "1280K")]):
        (tmp_path / f"index{index}").mkdir()
        for name, text in zip(("level", "type", "size"), row, strict=True):
            (tmp_path / f"index{index}" / name).write_text(f"{text}\n")
    monkeypatch.setattr(system, "CACHES", tmp_path)
    described = cpu.host.__wrapped__()
    assert (described.l1_bytes, described.l2_bytes) == (48 * 1024, 1280 * 1024)


def test_a_system_without_linuxs_files_and_calls(tmp_path, monkeypatch):
    monkeypatch.setattr(system, "CACHES", tmp_path / "none")
    monkeypatch.setattr(system, "OWN_GROUPS", tmp_path / "none")
    monkeypatch.delattr(os, "sched_getaffinity", raising=False)
    monkeypatch.setattr(sys, "platform", "darwin")
    described = cpu.host.__wrapped__()
    assert system.usable_cores() == os.cpu_count() and described.l2_bytes and described.bfloat16_unit != "tiles"


def test_another_process_gives_the_same_code_while_llvm_is_busy(monkeypatch):
    sources = [write_fill(cpu.host(), np.dtype("int32"))]
    expected = jit.object_code(sources, cpu.host())
    monkeypatch.setattr(jit, "LARGE", 0)
    monkeypatch.setattr(jit.backend, "optimised", None)
    with jit._LOCK:
        assert jit.object_code(sources, cpu.host()) == expected


@pytest.mark.slow
def test_a_process_ends_cleanly_with_its_helpers_asleep():
    script = (
        "import numpy as np, xdsl_paddle as pdx\n"
        "fast = pdx.compile(pdx.trace(lambda x: x * 2, [pdx.InputSpec([None])]), threads=4)\n"
        "print(fast(np.ones(2**21, 'float32')).sum())"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout == b"4.194304e+06\n"
