"""What a compiled program does, for people to read."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from ...dialects.core.dtypes import BFLOAT16, describe
from ...dialects.shapes.dims import Dim, Shape, symbol
from ..graph.nodes import (
    Block,
    Depthwise,
    Fusible,
    HostControlFlow,
    Interpreted,
    Measure,
    Node,
    PaddingRepair,
    Product,
    RegionNode,
    Sequential,
    SparseProduct,
)
from ..graph.operands import Operand
from ..graph.views import Buffer, View
from ..schedule.fused_products import FusedProduct
from ..schedule.loops import FusedKernel

MAX_SIZE_TEXT = 24  # characters, beyond which a size gets a name
Shorten = Callable[[Shape], Shape]


def listing(block: Block, argument_names: Iterable[str]) -> str:
    """Each stage, with the memory that it reads and writes. What a kernel does not write stays in its registers."""
    names = dict(zip((view.buffer for view in block.arguments), (*argument_names, "seed"), strict=True))
    for index, view in enumerate(block.results):
        names.setdefault(view.buffer, f"out{index}")
    temporaries: dict[Buffer, str] = {}
    long_sizes: dict[Dim, Dim] = {}

    def short(shape: Shape) -> Shape:
        for size in shape:
            if len(str(size)) > MAX_SIZE_TEXT:
                long_sizes.setdefault(size, symbol(f"size#{len(long_sizes)}"))
        return tuple(long_sizes.get(size, size) for size in shape)

    def named(views: Iterable[View]) -> str:
        buffers = dict.fromkeys(view.buffer for view in views if not view.buffer.is_positions)
        return ", ".join(names.get(b) or temporaries.setdefault(b, f"t{len(temporaries)}") for b in buffers)

    def lines(block: Block) -> Iterator[str]:
        for stage in block.nodes:
            reads = named(stage.reads)
            writes = named(stage.writes)
            yield f"{writes or '_'} = {name_of(stage)}({reads})"
            yield f"    {_detail(stage, short)}"
            if isinstance(stage, RegionNode):
                names.update((buffer, f"{named([places])}[i]") for buffer, places in stage.cursors)
            for index, inner in enumerate(stage.inner_blocks):
                if index:
                    yield "    ---"
                yield from (f"    {line}" for line in lines(inner))

    stages = list(lines(block))
    return "\n".join([*stages, *(f"where {name} = {size}" for size, name in long_sizes.items())])


def name_of(stage: Node) -> str:
    if isinstance(stage, FusedKernel):
        return stage.name
    if isinstance(stage, FusedProduct):
        return "product"
    if isinstance(stage, SparseProduct):
        return "sparse"
    if isinstance(stage, Sequential):
        return stage.op.name.removeprefix("pd.")
    if isinstance(stage, Interpreted):
        return "numpy"
    if isinstance(stage, HostControlFlow):
        return "hosted"
    if isinstance(stage, PaddingRepair):
        return "repair"
    return type(stage).__name__.lower()


def _detail(stage: Node, short: Shorten) -> str:
    if isinstance(stage, FusedKernel):
        if stage.space.axes:
            rows = f", in rows along {list(stage.space.axes)}"
        else:
            rows = ""
        return f"over {_shown(short(stage.shape))}{rows}: {_work(stage)}"
    if isinstance(stage, Product):
        return " @ ".join(_matrices(stage, operand, short) for operand in (stage.x, stage.y))
    if isinstance(stage, FusedProduct):
        places = {"on packing x": stage.x, "on packing y": stage.y, "and on its tiles": stage.epilogue}
        kernels = (f"{place} {each.kernel.name}: {_work(each.kernel)}" for place, each in places.items() if each)
        return ", ".join([_detail(stage.product, short), *kernels])
    if isinstance(stage, Depthwise):
        if stage.gives_filter:
            kind = ", the filter's gradient"
        elif stage.spreads:
            kind = ", transposed"
        else:
            kind = ""
        return f"{describe(short(stage.x.shape), stage.dtype)} with filters {_shown(stage.filter.shape)}{kind}"
    if isinstance(stage, PaddingRepair):
        return f"over {_shown(short(stage.shape))}, only if a weight is not finite"
    if isinstance(stage, Measure):
        return f"finds the sizes {_shown(tuple(stage.symbols))}"
    if isinstance(stage, Interpreted | HostControlFlow):
        return stage.template.op.name
    return f"over {_shown(short(stage.shape))}"


def _work(kernel: FusedKernel) -> str:
    ops = Counter(node.op.name.removeprefix("pd.") for node in kernel.nodes if isinstance(node, Fusible) and node.op)
    return ", ".join(name if count == 1 else f"{name} ({count})" for name, count in ops.items()) or "copy"


def _matrices(product: Product, operand: Operand, short: Shorten) -> str:
    dtype = BFLOAT16 if product.in_bfloat16 else product.dtype
    return ("windows of " if operand.image else "") + describe(short(operand.shape), dtype)


def _shown(shape: Shape) -> str:
    return f"[{', '.join(map(str, shape))}]"
