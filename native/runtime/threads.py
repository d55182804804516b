"""Helper threads. They spin while a call needs them, and sleep between calls.

A team is some helpers, and a few words that they share with the thread that makes the call. That thread claims parts of
a launch as the helpers do, so a helper that is slow to wake, or that could not be started, delays nothing.
"""

import ctypes
import os
from collections.abc import Generator
from contextlib import contextmanager

from llvmlite import ir

from ...dialects.core.dtypes import BOOL, INT64
from ..codegen.function import FunctionBuilder, Pointer
from ..codegen.values import BYTE, Value, call

MAX_THREADS = 256
SPINS_BEFORE_YIELDING = 200

# A team's words. Those that change often have cache lines of their own.
_UNCLAIMED = 0
_UNFINISHED = 16
_WANTED, _HIRED, _NUMBERED, _FAILED, _FUNCTION, _TABLES, _WORDS, _REGISTERS, _SCRATCH, _PITCH = range(32, 42)
_MUTEX = 48  # each of these two has more room than any system's needs
_CONDITION = 64
_TEAM_WORDS = 80

_idle_teams: list[int] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle_teams.clear)  # a child has none of their threads


@contextmanager
def idle_team() -> Generator[int]:
    """The address of a team that no other call is using. It is never freed, since its helpers sleep on it."""
    try:
        team = _idle_teams.pop()
    except IndexError:
        calloc = ctypes.CDLL(None).calloc
        calloc.restype = ctypes.c_void_p
        team = calloc(_TEAM_WORDS, INT64.itemsize)
    try:
        yield team
    finally:
        _idle_teams.append(team)


def _load(team: Pointer, word: int) -> Value:
    raw = team.builder.load_atomic(team.at(word).raw, "acquire", 8, typ=ir.IntType(64))
    return Value(team.builder, raw, INT64)


def _change(team: Pointer, word: int, how: str, amount: Value) -> Value:
    """Change a word of the team's atomically, and return its old value."""
    return Value(team.builder, team.builder.atomic_rmw(how, team.at(word).raw, amount.raw, "seq_cst"), INT64)


@contextmanager
def _locked(f: FunctionBuilder, team: Pointer) -> Generator[None]:
    f.call("pthread_mutex_lock", team.at(_MUTEX))
    yield
    f.call("pthread_mutex_unlock", team.at(_MUTEX))


def _wait(f: FunctionBuilder, spins: Value) -> None:
    """Wait a moment. Yielding lets a thread that holds a part run, where there are more threads than cores."""
    if hint := f.module.cpu.spin_hint:
        call(f.builder, hint, ir.VoidType(), [])
    with f.when(spins > SPINS_BEFORE_YIELDING):
        f.call("sched_yield")


class TeamWriter:
    """Writes the functions by which a team works, into the module of `parent`."""

    def __init__(self, parent: FunctionBuilder):
        self.parent = parent
        self.take_parts = self._write_take_parts()
        self.share = self._write_share()

    def _write_take_parts(self) -> FunctionBuilder:
        """Claims and runs parts of the current launch until none is left. Each part has a scratch of its own."""
        f = self.parent.helper("take_parts", [INT64])
        (team,) = f.pointers
        left = f.variable(_load(team, _UNCLAIMED))
        with f.as_long_as(lambda: left.get() > 0):
            part = left.get() - 1
            exchange = f.builder.cmpxchg(team.at(_UNCLAIMED).raw, left.get().raw, part.raw, "seq_cst")
            with f.when(Value(f.builder, f.builder.extract_value(exchange, 1), BOOL)):
                table = f.pointer(team[_TABLES], INT64).at(part * team[_WORDS])
                scratch = f.pointer(team[_SCRATCH] + part * team[_PITCH], BYTE)
                with f.when(f.call(team[_FUNCTION], table, f.pointer(team[_REGISTERS], INT64), scratch) != 0):
                    _change(team, _FAILED, "or", f.number(1))
                _change(team, _UNFINISHED, "sub", f.number(1))
            left.set(_load(team, _UNCLAIMED))
        return f.finish()

    def _write_share(self) -> FunctionBuilder:
        """`share(team, tables, function, parts, words in a table)` runs a launch, and tells whether a part failed."""
        f = self.parent.helper("share", [INT64, INT64], 3)
        team, tables = f.pointers
        function, parts, words = f.numbers
        team[_FUNCTION] = function
        team[_TABLES] = f.address(tables.raw)
        team[_WORDS] = words
        _change(team, _UNFINISHED, "xchg", parts)
        _change(team, _UNCLAIMED, "xchg", parts)
        f.call(self.take_parts, team)
        spins = f.variable(0)
        with f.as_long_as(lambda: _load(team, _UNFINISHED) > 0):
            _wait(f, spins.get())
            spins.set(spins.get() + 1)
        return f.finish(_load(team, _FAILED))

    def _write_helper(self) -> FunctionBuilder:
        """What a helper does, for as long as the process lives."""
        f = self.parent.helper("helper_thread", [INT64])
        (team,) = f.pointers
        number = _change(team, _NUMBERED, "add", f.number(1))
        with f.as_long_as(lambda: f.number(True, BOOL)):
            with _locked(f, team), f.as_long_as(lambda: _load(team, _WANTED) <= number):
                f.call("pthread_cond_wait", team.at(_CONDITION), team.at(_MUTEX))
            spins = f.variable(0)
            with f.as_long_as(lambda: _load(team, _WANTED) > number):
                with f.when(_load(team, _UNCLAIMED) > 0):
                    f.call(self.take_parts, team)
                    spins.set(f.number(0))
                _wait(f, spins.get())
                spins.set(spins.get() + 1)
        return f.finish()

    def write_wake(self) -> FunctionBuilder:
        """`wake(team, registers, scratch, its pitch, helpers)` readies a team for a call, and starts those it lacks."""
        helper = self._write_helper()
        f = self.parent.helper("wake", [INT64, INT64, BYTE], 2)
        team, registers, scratch = f.pointers
        pitch, helpers = f.numbers
        team[_FAILED] = 0
        team[_REGISTERS] = f.address(registers.raw)
        team[_SCRATCH] = f.address(scratch.raw)
        team[_PITCH] = pitch
        with f.when(team[_HIRED] == 0):
            f.call("pthread_mutex_init", team.at(_MUTEX), 0)
            f.call("pthread_cond_init", team.at(_CONDITION), 0)
        with _locked(f, team):
            _change(team, _WANTED, "xchg", helpers)
        f.call("pthread_cond_broadcast", team.at(_CONDITION))
        handle = f.local(INT64, 1)
        with f.loop(team[_HIRED], helpers):
            refused = f.call("pthread_create", handle, 0, f.address(helper.raw), team)
            team[_HIRED] = team[_HIRED] + (refused == 0).astype(INT64)
        return f.finish()

    def dismiss(self, f: FunctionBuilder, team: Pointer) -> None:
        """Send the helpers to sleep."""
        _change(team, _WANTED, "xchg", f.number(0))
