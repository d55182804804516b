"""The cache on disk."""

import numpy as np
import pytest
from support import traced

import xdsl_paddle as pdx
from xdsl_paddle import ops
from xdsl_paddle.native import cache, compiler, cpu

X = np.arange(6.0).reshape(2, 3)
PROGRAM = traced(lambda x: ops.relu(x - 2).sum(1), [None, None])


@pytest.fixture
def folder(tmp_path, monkeypatch):
    pdx.compile(PROGRAM)  # after which the shared kernels are in memory
    monkeypatch.setenv(cache.VARIABLE, str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def compilations(monkeypatch):
    seen, lower = [], compiler.lower
    monkeypatch.setattr(compiler, "lower", lambda *args: seen.append(args) or lower(*args))
    return seen


def test_a_second_compilation_comes_from_a_private_file(folder, compilations):
    first, second = pdx.compile(PROGRAM), pdx.compile(PROGRAM)
    assert len(compilations) == 1 and "module" not in vars(second)
    assert second(X).tolist() == [0, 6] and second.kernels == first.kernels and str(second) == str(first)
    assert [path.stat().st_mode & 0o077 for path in (folder, *folder.iterdir())] == [0, 0]


def test_the_key_holds_the_program_and_the_cpu(folder, compilations, monkeypatch):
    pdx.compile(PROGRAM)
    assert pdx.compile(traced(lambda x: ops.relu(x - 3).sum(1), [None, None]))(X).tolist() == [0, 3]
    other = cpu.host()._replace(l2_bytes=cpu.host().l2_bytes * 2)
    monkeypatch.setattr(cpu, "host", lambda: other)
    assert pdx.compile(PROGRAM)(X).tolist() == [0, 6] and len(compilations) == 3


def test_two_ops_of_one_name_are_told_apart(folder):
    def program(factor):
        @pdx.op(name="user.scaled")
        def scaled(x: pdx.Tensor) -> pdx.Tensor:
            return x * factor

        return traced(scaled, [None])

    assert [pdx.compile(program(factor))(np.ones(1))[0] for factor in (2, 3)] == [2, 3]


@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: data[:99] + b"?" + data[100:], lambda _: b""])
def test_a_damaged_entry_is_made_again(folder, compilations, damage):
    pdx.compile(PROGRAM)
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [pdx.compile(PROGRAM)(X).tolist() for _ in range(2)] == [[0, 6]] * 2 and len(compilations) == 2


def test_the_oldest_entries_make_room(folder, monkeypatch):
    pdx.compile(PROGRAM)
    (old,) = folder.iterdir()
    monkeypatch.setattr(cache, "MAX_BYTES", old.stat().st_size * 3 // 2)
    pdx.compile(traced(lambda x: ops.relu(x - 3).sum(1), [None, None]))
    assert len(list(folder.iterdir())) == 1 and not old.exists()


@pytest.mark.parametrize("why", ["turned off", "others may write there", "it is a file", "owners are not known"])
def test_it_compiles_without_the_cache(folder, monkeypatch, why):
    if why == "turned off":
        monkeypatch.setenv(cache.VARIABLE, "OFF")
        assert cache.folder() is None
    elif why == "owners are not known":
        monkeypatch.delattr("os.getuid")
    elif why == "it is a file":
        folder.touch()
    else:
        folder.mkdir()
        folder.chmod(0o777)
    assert pdx.compile(PROGRAM)(X).tolist() == [0, 6]
    assert not list(folder.parent.rglob(f"*{cache.SUFFIX}"))
