"""What a function costs at given sizes: arithmetic, memory, and a place in one arena for each buffer."""

from bisect import insort
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from itertools import accumulate
from math import prod
from numbers import Integral

from xdsl.dialects.func import FuncOp

from ...dialects import pd
from ...dialects.core.control import bodies_of, own_arguments
from ...dialects.core.grad_op import GradOp
from ...dialects.core.handler import Handler, ResultType
from ...dialects.core.schema import Call
from ...dialects.core.table import OpFunction, OpTable
from ...dialects.core.tensor import Tensor
from ...dialects.core.traits import Elementwise, Generates, HasBodies, MovesData, Random
from ...dialects.errors import Error, need, printable, suggest
from ...dialects.ir.analysis import Analysis
from ...dialects.pd.control import IF, SCAN, trip_count
from ...dialects.shapes.dims import Shape, is_static, substitute, symbol
from ...dialects.shapes.facts import Facts
from ..analysis.dataflow import operands
from ..analysis.placement import Span, aligned, tightest_gap
from ..rules.rulebook import Rulebook
from ..transforms.specialize import dim_names


@dataclass(frozen=True)
class Buffer:
    """Result `result` of op number `op` in `@main`. It lives from that op up to and including op number `last_use`."""

    op: int
    result: int
    last_use: int
    shape: tuple[int, ...]
    dtype: str
    size: int  # in bytes, as is `offset`
    offset: int


@dataclass(frozen=True)
class Cost:
    """For the ops run in order, with no fusion, and with a buffer for each result. Bytes leave out the arguments."""

    sizes: dict[str, int]
    flops: int
    flops_by_op: dict[str, int]
    argument_bytes: int
    peak_bytes: int
    arena_bytes: int  # what the plan takes, which alignment and gaps make somewhat more than the peak
    buffers: list[Buffer]
    open_ended: list[str]  # the ops whose cost depends on data, which the figures count as 0

    def __str__(self) -> str:
        lines = [
            f"arithmetic  {self.flops:,} operations",
            *(f"  {name.removeprefix('pd.'):18}{flops:>18,}" for name, flops in self.flops_by_op.items()),
            f"arguments   {self.argument_bytes:,} bytes",
            f"peak        {self.peak_bytes:,} bytes more",
            f"arena       {self.arena_bytes:,} bytes, for {len(self.buffers)} buffers",
        ]
        if self.open_ended:
            lines.append(f"not counted, since they depend on data: {', '.join(self.open_ended)}")
        return "\n".join(lines)

    def to_json(self) -> dict[str, object]:
        return asdict(self)


def cost(func: FuncOp, given: Mapping[str, int]) -> Cost:
    analysis = Analysis(func)
    sizes = _all_sizes(analysis, given)
    meter = _Meter(sizes)
    flops = Counter[str]()
    for call, _ in analysis.steps:
        with _Counting(analysis.facts.scope(), meter) as counting:
            counting.emit(call)
        flops[call.op.name] += counting.flops
    buffers = _plan(analysis, meter)
    changes = Counter[int]()
    for buffer in buffers:
        changes[buffer.op] += buffer.size
        changes[buffer.last_use + 1] -= buffer.size
    return Cost(
        sizes,
        flops.total(),
        {name: count for name, count in flops.most_common() if count},
        sum(meter.count(x.shape, "an argument") * x.dtype.itemsize for x in analysis.inputs),
        max(accumulate(change for _, change in sorted(changes.items())), default=0),
        max((buffer.offset + buffer.size for buffer in buffers), default=0),
        buffers,
        sorted(meter.open_ended),
    )


def _all_sizes(analysis: Analysis, given: Mapping[str, int]) -> dict[str, int]:
    """A dim that is not given follows from an equality, or else takes its upper bound."""
    names = dim_names(analysis.signature)
    facts = analysis.facts
    need(isinstance(given, Mapping), 'sizes must map the names of dims to sizes, as in {"batch": 4}')
    for name, size in given.items():
        need(name in names, f"the program has no dim named {name!r:.60}; {suggest(name, names)}")
        need(isinstance(size, Integral) and size >= 0, f"{name} must be a size, not {size!r:.40}")
    sizes = {name: int(size) for name, size in given.items()}
    solved = {name: facts.resolve(symbol(name)) for name in names}
    sizes = {str(solved[name]): size for name, size in sizes.items() if str(solved[name]) in names} | sizes
    for left, relation, right in facts.requirements:
        if relation == "<=" and str(left) in names and str(left) not in given and isinstance(right, int):
            sizes.setdefault(str(left), right)
    for name in names:
        size = sizes.get(name, substitute(solved[name], sizes))
        if not isinstance(size, int):
            raise Error(f"the size of {printable(name)} is needed, and it has no upper bound")
        sizes[name] = size
    for requirement, reason in facts.requirements.items():
        need(requirement.holds(sizes), f"{reason} needs {requirement}, which these sizes break")
    return sizes


class _Meter:
    def __init__(self, sizes: Mapping[str, int]):
        self.sizes = sizes
        self.open_ended = set[str]()

    def shape(self, shape: Shape, owner: str) -> tuple[int, ...]:
        dims = [substitute(dim, self.sizes) for dim in shape]
        if not is_static(dims):
            self.open_ended.add(owner)
        return tuple(dim if isinstance(dim, int) else 0 for dim in dims)

    def count(self, shape: Shape, owner: str) -> int:
        return prod(self.shape(shape, owner))


# The primitives whose traits do not tell their cost. Each gives a shape that has one element for each operation.
_WORK = OpTable(OpFunction, extras=["out"])


@_WORK.register(pd.matmul)
def _matmul(x: Tensor, transpose_x: bool, out: ResultType) -> Shape:
    inner = x.shape[-2 if transpose_x else -1]
    return 2, inner, *out.shape


@_WORK.register(pd.share_data)
def _share_data() -> Shape:
    return (0,)


class _Counting(Handler):
    """Expands a call, and counts one operation for each element that a primitive computes or combines.

    A product of `[m, k]` and `[k, n]` counts `2 * m * k * n`. Moving data is free. A branch costs its dearer side.
    """

    def __init__(self, facts: Facts, meter: _Meter):
        super().__init__(facts)
        self.meter = meter
        self.flops = 0

    def emit(self, call: Call) -> list[Tensor]:
        if not isinstance(call.op, GradOp):
            return super().emit(call)
        if call.op.has(HasBodies):
            raise Error("decompose the program first: the cost of a loop's gradient is that of the ops it becomes")
        return Rulebook().gradients(call.op, call)

    def primitive(self, call: Call, types: list[ResultType]) -> list[Tensor]:
        self.flops += self._of_bodies(call) if call.op.has(HasBodies) else self._of_primitive(call, types[0])
        return super().primitive(call, types)

    def _of_primitive(self, call: Call, out: ResultType) -> int:
        op = call.op
        if op in _WORK:
            return self.meter.count(_WORK[op](call.args, out=out), op.name)
        if op.has(MovesData) or op.has(Generates):
            return 0
        if op.has(Elementwise) or op.has(Random):
            return self.meter.count(out.shape, op.name)
        *_, terms = call.tensors()  # what a reduction, a scan or a scatter takes in
        return self.meter.count(terms.shape, op.name)

    def _of_bodies(self, call: Call) -> int:
        flops: list[int] = []
        for body in bodies_of(call).values():
            with _Counting(self.facts.scope(), self.meter) as inner:
                body([*map(inner.tensor, own_arguments(call)), *call.args["captured"]])
            flops.append(inner.flops)
        if call.op is IF:
            return max(flops)
        if call.op is SCAN:
            trips = trip_count(call.args["xs"])
        else:
            trips = self.facts.fresh()
        return sum(flops) * self.meter.count((trips,), call.op.name)


def _plan(analysis: Analysis, meter: _Meter) -> list[Buffer]:
    """Place the largest buffer first, and each in the tightest gap that is free for all its life.

    With 100 bytes for ops 0 to 1, 80 for ops 1 to 2 and 60 for ops 2 to 3, the third takes the place of the first.
    """
    last_use = {x: index for index, (call, made) in enumerate(analysis.steps) for x in (*made, *operands(call))}
    last_use |= dict.fromkeys(analysis.outputs, len(analysis.steps))
    unplaced: list[Buffer] = []
    for index, (call, made) in enumerate(analysis.steps):
        for position, x in enumerate(made):
            shape = meter.shape(x.shape, call.op.name)
            unplaced.append(
                Buffer(index, position, last_use[x], shape, x.dtype.name, prod(shape) * x.dtype.itemsize, 0)
            )
    placed: list[Buffer] = []  # by offset
    for buffer in sorted(unplaced, key=lambda buffer: -buffer.size):
        live = (other for other in placed if other.op <= buffer.last_use and buffer.op <= other.last_use)
        offset, _ = tightest_gap(
            (Span(other.offset, other.offset + aligned(other.size)) for other in live), buffer.size
        )
        insort(placed, replace(buffer, offset=offset), key=lambda buffer: buffer.offset)
    return sorted(placed, key=lambda buffer: (buffer.op, buffer.result))
