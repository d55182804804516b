"""The generated loop that runs a plan, with threads of its own, so that a whole step is one call from Python.

A plan is a list of int64 words. Each instruction is an opcode and five operands, and a launch's tables follow it.
Registers hold the addresses of the call's memories, and the counters of loops. Distances count words, from the end of
the instruction.

No Python code runs while a helper thread works. So Ctrl-C, which Python handles between its own instructions, can find
nothing half done. The driver returns now and then to let that happen.
"""

from enum import IntEnum

from ...dialects.core.dtypes import INT64
from ..codegen.function import ENTRY, FunctionBuilder
from ..codegen.memory import Module
from ..codegen.values import BYTE
from ..cpu import Cpu
from .threads import TeamWriter

WIDTH = 6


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


def instruction(op: Op, *operands: int) -> list[int]:
    return [op, *operands, *[0] * (WIDTH - 1 - len(operands))]


def _write_execute(parent: FunctionBuilder, teams: TeamWriter) -> FunctionBuilder:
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
                with shared, f.when(f.call(teams.share, team, tables, a, b, c) != 0):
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
    """`kernel(words, registers, team, scratch offset, scratch pitch, threads, fuel)`, which returns a `Status`.

    With one thread, the team is not used.
    """
    f = FunctionBuilder(Module(cpu), ENTRY, [INT64, INT64, INT64], 4)
    words, registers, team = f.pointers
    offset, pitch, threads, fuel = f.numbers
    teams = TeamWriter(f)
    scratch = f.pointer(registers[Register.ARENA] + offset, BYTE)
    with f.when(threads > 1):
        f.call(teams.write_wake(), team, registers, scratch, pitch, threads - 1)
    status = f.call(_write_execute(f, teams), words, registers, scratch, team, fuel)
    with f.when(threads > 1):
        teams.dismiss(f, team)
    return str(f.finish(status).module)


def write_shared_loop(cpu: Cpu) -> str:
    """A kernel that runs some trips of a loop, on a copy of the registers at the start of its scratch.

    Its table holds the distance back to the loop's words, the trips, the count of registers, and where in the scratch
    its own memory and the scratch of the loop's kernels start.
    """
    f = FunctionBuilder(Module(cpu), ENTRY, [INT64, INT64, BYTE])
    table, registers, scratch = f.pointers
    distance, first, end, count, own, rest = (table[index] for index in range(6))
    copy = scratch.of(INT64)
    with f.loop(0, count) as index:
        copy[index] = registers[index]
    copy[Register.RESUME] = 0
    copy[Register.FIRST] = first
    copy[Register.END] = end
    copy[Register.OWN] = f.address(scratch.at(own).raw)
    execute = _write_execute(f, TeamWriter(f))
    no_team = f.pointer(f.number(0), INT64)  # each launch in the loop has one part
    return str(f.finish(f.call(execute, table.at(-distance), copy, scratch.at(rest), no_team, 2**62)).module)
