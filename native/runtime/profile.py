"""Where a call's time and memory go."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from time import perf_counter
from typing import NamedTuple

from ..graph.nodes import Node, RegionNode
from ..schedule.fused_products import FusedProduct
from ..schedule.loops import FusedKernel
from .listing import name_of
from .plan import Plan

MAX_LISTED = 20


class KernelProfile(NamedTuple):
    name: str  # as in `kernels`
    sources: tuple[str, ...]  # the ops of the program that it came from
    shape: tuple[int, ...]
    seconds: float
    peak_bytes: int  # of the temporaries and results that are alive while it runs


@dataclass
class Profile:
    """`kernels` has a row for each stage, in the order in which they ran. Printing it gives the slowest."""

    kernels: list[KernelProfile]

    @property
    def seconds(self) -> float:
        return sum(kernel.seconds for kernel in self.kernels)

    @property
    def peak_bytes(self) -> int:
        return max((kernel.peak_bytes for kernel in self.kernels), default=0)

    @property
    def by_source(self) -> dict[tuple[str, ...], float]:
        """The seconds of the kernels that come from the same ops, most first."""
        totals: dict[tuple[str, ...], float] = defaultdict(float)
        for kernel in self.kernels:
            totals[kernel.sources] += kernel.seconds
        return dict(sorted(totals.items(), key=lambda pair: -pair[1]))

    def __str__(self) -> str:
        def timed(seconds: float) -> str:
            return f"{seconds * 1e3:10.3f}{seconds / (self.seconds or 1):7.1%}"

        lines = [f"{self.seconds * 1e3:.3f} ms in {len(self.kernels)} kernels, peak {self.peak_bytes / 2**20:.1f} MiB"]
        lines += ["", f"{'ms':>10}{'share':>7}  source ops"]
        lines += [f"{timed(seconds)}  {', '.join(ops)}" for ops, seconds in list(self.by_source.items())[:MAX_LISTED]]
        lines += ["", f"{'ms':>10}{'share':>7}{'peak MiB':>10}  kernel"]
        for name, sources, shape, seconds, peak in sorted(self.kernels, key=lambda row: -row.seconds)[:MAX_LISTED]:
            lines.append(f"{timed(seconds)}{peak / 2**20:10.1f}  {name} {list(shape)} from {', '.join(sources)}")
        return "\n".join(lines)


class Stopwatch:
    """Is told of each pause of a call, and charges the time since the last one to the stage that ran."""

    def __init__(self) -> None:
        self._rows: dict[Node, KernelProfile] = {}
        self._last = perf_counter()

    def __call__(self, plan: Plan, index: int | None) -> None:
        """`index` is that of the plan's item. One past the last stands for the host stage, and None for nothing."""
        seconds = perf_counter() - self._last
        if index is not None:
            self._charge(plan, index, seconds)
        self._last = perf_counter()

    def _charge(self, plan: Plan, index: int, seconds: float) -> None:
        items = plan.planned.items
        live_bytes = plan.planned.layout.live_bytes
        if index < len(items):
            stage = items[index].stage
            shape = tuple(map(plan.size_of, stage.shape))
            peak = live_bytes[index]
        else:
            assert plan.host_stage
            stage = plan.host_stage
            shape = ()
            peak = max(live_bytes[-1:], default=0)
        row = self._rows.get(stage) or KernelProfile(name_of(stage), tuple(dict.fromkeys(_sources(stage))), shape, 0, 0)
        self._rows[stage] = row._replace(seconds=row.seconds + seconds, peak_bytes=max(row.peak_bytes, peak))

    def profile(self) -> Profile:
        return Profile(list(self._rows.values()))


def _sources(stage: Node) -> Iterable[str]:
    if isinstance(stage, FusedKernel):
        return (node.source for node in stage.nodes)
    if isinstance(stage, FusedProduct):
        return [stage.source, *(source for kernel in stage.kernels for source in _sources(kernel))]
    if isinstance(stage, RegionNode):
        return (source for block in stage.blocks for inner in block.nodes for source in _sources(inner))
    return [stage.source]
