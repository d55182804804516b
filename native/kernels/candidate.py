"""What every kind of kernel provides."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable
from typing import Generic, NamedTuple, TypeVar

from ..cpu import Cpu
from ..graph.nodes import Node
from ..graph.views import Buffer
from .launch import Launch, LaunchContext, Routine

N = TypeVar("N", bound=Node)


class Invariants(NamedTuple):
    """Buffers that are read again and again and do not change, as a weight in a loop does."""

    buffers: Collection[Buffer]
    copies: dict[Hashable, Buffer]  # that kernels have made of them so far


class SplitLaunches(NamedTuple):
    once: list[Launch]  # which read only invariants
    each_time: list[Launch]


class Candidate(ABC, Generic[N]):
    """One way to run stages of the class `N`. Candidates differ in speed and in rounding, and in nothing else."""

    def applies(self, stage: N, cpu: Cpu) -> bool:
        """Whether it can run this stage, at every size. This is asked when a program compiles."""
        return True

    @abstractmethod
    def cost(self, stage: N, context: LaunchContext) -> int:
        """Roughly how many cycles it takes on one thread, at the sizes of one call."""

    @abstractmethod
    def routines(self, stage: N, cpu: Cpu) -> list[Routine]:
        """All the shared code that it may launch. That is compiled with the program, so a new size compiles nothing."""

    @abstractmethod
    def launches(self, stage: N, context: LaunchContext) -> list[Launch]:
        """The calls of that code which compute the stage, in order."""

    def split_launches(self, stage: N, context: LaunchContext, invariants: Invariants) -> SplitLaunches:
        """The same, with the work on invariants set apart, and left out if it has been done."""
        return SplitLaunches([], self.launches(stage, context))
