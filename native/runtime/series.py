"""Many small plans as one call of the driver, since a call from Python takes longer than most of them."""

from array import array
from collections.abc import Sequence

from .arena import Arenas
from .driver import Op, Register, Status, instruction
from .plan import FUEL, Plan
from .threads import idle_team


class PlanSeries:
    """The plans make no arrays, and cannot fail. Each starts by loading its arguments' addresses from one table."""

    def __init__(self, plans: Sequence[Plan]):
        self._plans = plans  # which own their constants
        self._table = array("q", [0] * sum(plan.given for plan in plans))
        self._words = array("q")
        slot = self._table.buffer_info()[0]
        for plan in plans:
            first_constant = Register.ARENA + 1 + plan.given
            for register in range(Register.ARENA + 1, first_constant):
                self._words.extend(instruction(Op.LOAD, register, Register.ZERO, slot))
                slot += self._table.itemsize
            for register, constant in enumerate(plan.constants, first_constant):
                self._words.extend(instruction(Op.SET, register, Register.ZERO, constant.ctypes.data))
            self._words += plan.body
        self._words.extend(instruction(Op.END))
        self._registers = max(plan.registers for plan in plans)
        self._temporaries = max(plan.planned.layout.size for plan in plans)
        self._scratch = max(plan.scratch for plan in plans)
        self._threads = max(plan.threads for plan in plans)

    def run(self, addresses: Sequence[int], arenas: Arenas) -> None:
        """Nothing checks the memory at these addresses, which are those of each plan's arguments in turn."""
        memoryview(self._table)[:] = array("q", addresses)
        size = self._temporaries + self._threads * self._scratch
        arena = arenas.take(size)
        registers = array("q", [0] * self._registers)
        registers[Register.ARENA] = arena.address
        with idle_team() as team:
            memory = self._words.buffer_info()[0], registers.buffer_info()[0], team, self._temporaries, self._scratch
            while self._plans[0].driver(*memory, self._threads, FUEL) == Status.PAUSED:
                pass
        arenas.give_back(arena, size)
