"""The generated loop that runs a plan, with threads of its own, so that a whole step is one call from Python.

A plan is a list of int64 words. Each instruction is an opcode and five operands, and a launch's tables follow it.
Registers hold the addresses of the call's memories, and the counters of loops. Distances count words, from the end of
the instruction.

No Python code runs while a helper thread lives: they are started and joined inside the call. So Ctrl-C, which Python
handles between its own instructions, can find nothing half done. The driver returns now and then to let that happen.
"""

from enum import IntEnum

from llvmlite import ir

from ...dialects.core.dtypes import BOOL, INT64
from ..codegen.function import ENTRY, FunctionBuilder, Pointer
from ..codegen.values import BYTE, Value, call
from ..cpu import Cpu

WIDTH = 6
MAX_THREADS = 256
SPINS_BEFORE_YIELDING = 200


class Op(IntEnum):
    END = 0
    FAIL = 1
    LAUNCH = 2  # function, parts, words in a table, work
    SET = 3  # r[a] = r[b] + c + r[d] * e
    DIGIT = 4  # r[a] = r[b] // c % d
    LOAD = 5  # r[a] = the word at r[b] + c
    SKIP_UNLESS_LESS = 6  # c words, unless r[a] < r[b]
    SKIP_UNLESS_TRUE = 7  # c words, unless the byte at r[a] + b is set


class Status(IntEnum):
    DONE = 0
    FAILED = 1
    PAUSED = 2


class Register(IntEnum):
    ZERO = 0
    RESUME = 1  # the word at which a paused plan goes on
    FIRST = 2  # the range of trips that a thread takes of a shared loop
    END = 3
    OWN = 4  # that thread's own memory
    ARENA = 5


# What the threads of a call share. The words that change often have cache lines of their own.
_UNCLAIMED = 0
_UNFINISHED = 8
_FAILED, _FUNCTION, _TABLES, _WORDS, _REGISTERS, _SCRATCH, _PITCH, _STARTED = range(16, 24)
_TEAM_WORDS = 24
_DISMISSED = -1


def instruction(op: Op, *operands: int) -> list[int]:
    return [op, *operands, *[0] * (WIDTH - 1 - len(operands))]


def _load(team: Pointer, word: int) -> Value:
    raw = team.builder.load_atomic(team.at(word).raw, "acquire", 8, typ=ir.IntType(64))
    return Value(team.builder, raw, INT64)


def _change(team: Pointer, word: int, how: str, amount: Value) -> Value:
    """Change a word of the team's atomically, and return its old value."""
    return Value(team.builder, team.builder.atomic_rmw(how, team.at(word).raw, amount.raw, "seq_cst"), INT64)


def _wait(f: FunctionBuilder, cpu: Cpu, spins: Value) -> None:
    """Wait a moment. Yielding lets a thread that holds a part run, where there are more threads than cores."""
    if cpu.spin_hint:
        call(f.builder, cpu.spin_hint, ir.VoidType(), [])
    with f.when(spins > SPINS_BEFORE_YIELDING):
        f.call("sched_yield")


def _write_take_parts(parent: FunctionBuilder) -> FunctionBuilder:
    """Claims and runs parts of the current launch until none is left. A slow thread then delays no other."""
    f = parent.helper("take_parts", [INT64, BYTE])
    team, scratch = f.pointers
    left = f.variable(_load(team, _UNCLAIMED))
    with f.as_long_as(lambda: left.get() > 0):
        exchange = f.builder.cmpxchg(team.at(_UNCLAIMED).raw, left.get().raw, (left.get() - 1).raw, "seq_cst")
        with f.when(Value(f.builder, f.builder.extract_value(exchange, 1), BOOL)):
            table = f.pointer(team[_TABLES], INT64).at((left.get() - 1) * team[_WORDS])
            with f.when(f.call(team[_FUNCTION], table, f.pointer(team[_REGISTERS], INT64), scratch) != 0):
                _change(team, _FAILED, "or", f.number(1))
            _change(team, _UNFINISHED, "sub", f.number(1))
        left.set(_load(team, _UNCLAIMED))
    return f.finish()


def _write_helper_thread(parent: FunctionBuilder, cpu: Cpu, take_parts: FunctionBuilder) -> FunctionBuilder:
    f = parent.helper("helper_thread", [INT64])
    (team,) = f.pointers
    number = _change(team, _STARTED, "add", f.number(1)) + 1
    scratch = f.pointer(team[_SCRATCH] + number * team[_PITCH], BYTE)
    spins = f.variable(0)
    with f.as_long_as(lambda: _load(team, _UNCLAIMED) != _DISMISSED):
        with f.when(_load(team, _UNCLAIMED) > 0):
            f.call(take_parts, team, scratch)
            spins.set(f.number(0))
        _wait(f, cpu, spins.get())
        spins.set(spins.get() + 1)
    return f.finish()


def _write_execute(parent: FunctionBuilder, cpu: Cpu, take_parts: FunctionBuilder) -> FunctionBuilder:
    """Runs from `RESUME` until the end, or until the launches' work has used up `fuel`."""
    f = parent.helper("execute", [INT64, INT64, BYTE, INT64], 1)
    words, r, scratch, team = f.pointers
    fuel = f.variable(f.numbers[0])
    place = f.variable(r[Register.RESUME])
    with f.as_long_as(lambda: fuel.get() > 0):
        op, a, b, c, d, e = (words[place.get() + index] for index in range(WIDTH))
        place.set(place.get() + WIDTH)
        with f.when(op == Op.LAUNCH):
            tables = words.at(place.get())
            with f.either(b == 1) as (alone, shared):
                with alone, f.when(f.call(a, tables, r, scratch) != 0):
                    f.finish(Status.FAILED)
                with shared:
                    team[_FUNCTION] = a
                    team[_TABLES] = f.address(tables.raw)
                    team[_WORDS] = c
                    _change(team, _UNFINISHED, "xchg", b)
                    _change(team, _UNCLAIMED, "xchg", b)
                    f.call(take_parts, team, scratch)
                    spins = f.variable(0)
                    with f.as_long_as(lambda: _load(team, _UNFINISHED) > 0):
                        _wait(f, cpu, spins.get())
                        spins.set(spins.get() + 1)
                    with f.when(_load(team, _FAILED) != 0):
                        f.finish(Status.FAILED)
            place.set(place.get() + b * c)
            fuel.set(fuel.get() - d)
        with f.when(op == Op.SET):
            r[a] = r[b] + c + r[d] * e
        with f.when(op == Op.DIGIT):
            r[a] = r[b] / c % d
        with f.when(op == Op.LOAD):
            r[a] = f.pointer(r[b] + c, INT64)[0]
        with f.when(op == Op.SKIP_UNLESS_LESS), f.when(r[a] >= r[b]):
            place.set(place.get() + c)
            fuel.set(fuel.get() - (c < 0).astype(INT64) * 10)
        with f.when(op == Op.SKIP_UNLESS_TRUE), f.when(f.pointer(r[a] + b, BYTE)[0] == 0):
            place.set(place.get() + c)
        with f.when(op <= Op.FAIL):
            f.finish(op)
    r[Register.RESUME] = place.get()
    return f.finish(Status.PAUSED)


def write_driver(cpu: Cpu) -> str:
    """`kernel(words, registers, scratch offset, scratch pitch, threads, fuel)`, which returns a `Status`."""
    f = FunctionBuilder(ir.Module(), ENTRY, [INT64, INT64], 4)
    words, registers = f.pointers
    offset, pitch, threads, fuel = f.numbers
    take_parts = _write_take_parts(f)
    helper_thread = _write_helper_thread(f, cpu, take_parts)
    execute = _write_execute(f, cpu, take_parts)
    team = f.local(INT64, _TEAM_WORDS)
    handles = f.local(INT64, MAX_THREADS)
    started = f.variable(0)
    scratch = registers[Register.ARENA] + offset
    for word in (_UNCLAIMED, _FAILED, _STARTED):
        team[word] = 0
    team[_REGISTERS] = f.address(registers.raw)
    team[_SCRATCH] = scratch
    team[_PITCH] = pitch
    with f.loop(1, threads):  # if a thread cannot be started, the others do its share
        refused = f.call("pthread_create", handles.at(started.get()), 0, f.address(helper_thread.raw), team)
        started.set(started.get() + (refused == 0).astype(INT64))
    status = f.call(execute, words, registers, f.pointer(scratch, BYTE), team, fuel)
    _change(team, _UNCLAIMED, "xchg", f.number(_DISMISSED))
    with f.loop(0, started.get()) as index:
        f.call("pthread_join", handles[index], 0)
    return str(f.finish(status).module)


def write_shared_loop(cpu: Cpu) -> str:
    """A kernel that runs some trips of a loop, on a copy of the registers at the start of its scratch.

    Its table holds the distance back to the loop's words, the trips, the count of registers, and where in the scratch
    its own memory and the scratch of the loop's kernels start.
    """
    f = FunctionBuilder(ir.Module(), ENTRY, [INT64, INT64, BYTE])
    table, registers, scratch = f.pointers
    distance, first, end, count, own, rest = (table[index] for index in range(6))
    copy = scratch.of(INT64)
    with f.loop(0, count) as index:
        copy[index] = registers[index]
    copy[Register.RESUME] = 0
    copy[Register.FIRST] = first
    copy[Register.END] = end
    copy[Register.OWN] = f.address(scratch.at(own).raw)
    execute = _write_execute(f, cpu, _write_take_parts(f))
    no_team = f.local(INT64, _TEAM_WORDS)
    return str(f.finish(f.call(execute, table.at(-distance), copy, scratch.at(rest), no_team, 2**62)).module)
