"""What a compiled program does, for people to read."""

from collections import Counter
from collections.abc import Iterable

from ...dialects.core.dtypes import describe
from ..graph.nodes import Compute, Gather, Interpreted, Product, Reduce, Store
from ..graph.views import POSITIONS, Buffer, View
from .launch import Kernel
from .plan import Schedule


def listing(schedule: Schedule, argument_names: Iterable[str]) -> str:
    """Each stage, with the memory that it reads and writes. What a kernel does not write stays in its registers."""
    names = dict(zip((view.buffer for view in schedule.arguments), (*argument_names, "seed"), strict=True))
    for index, view in enumerate(schedule.results):
        names.setdefault(view.buffer, f"out{index}")
    temporaries: dict[Buffer, str] = {}

    def named(views: Iterable[View]) -> str:
        buffers = dict.fromkeys(view.buffer for view in views if view.buffer is not POSITIONS)
        return ", ".join(names.get(b) or temporaries.setdefault(b, f"t{len(temporaries)}") for b in buffers)

    lines: list[str] = []
    for stage in schedule.stages:
        nodes = stage.nest.nodes if isinstance(stage, Kernel) else [stage]
        reads = named(view for node in nodes for view in node.reads)
        writes = named(view for node in nodes for view in node.writes)
        if isinstance(stage, Kernel):
            name, detail = stage.name, _fused(stage)
        elif isinstance(stage, Product):
            name, detail = "blas", " @ ".join(describe(view.shape, stage.dtype) for view in stage.reads)
        else:
            assert isinstance(stage, Interpreted)
            name, detail = "numpy", stage.operation.name
        lines += [f"{writes} = {name}({reads})", f"    {detail}"]
    return "\n".join(lines)


def _fused(kernel: Kernel) -> str:
    space, nodes = kernel.nest.space, kernel.nest.nodes
    ops = Counter(node.op.name for node in nodes if isinstance(node, Compute | Gather | Reduce | Store) and node.op)
    work = ", ".join(name.removeprefix("pd.") + f" ({count})" * (count > 1) for name, count in ops.items()) or "copy"
    rows = f", in rows along {list(space.axes)}" if space.axes else ""
    return f"over [{', '.join(map(str, space.shape))}]{rows}: {work}"
