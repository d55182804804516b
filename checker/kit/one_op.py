"""Cuts a program into programs of one op each."""

from collections.abc import Mapping

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Block, Operation, Region, SSAValue

from ...dialects.core.control import bodies_of, own_arguments
from ...dialects.core.dtypes import read_type
from ...dialects.core.handler import Handler, ResultType
from ...dialects.core.schema import Call
from ...dialects.core.tensor import Tensor
from ...dialects.ir.analysis import Analysis
from ...dialects.ir.attributes import encode
from ...dialects.ir.operation import PdOperation
from ...dialects.ir.replay import BlockBody, replay
from ...dialects.ir.signature import FORMAT_VERSION, Argument, Signature
from ...dialects.shapes.dims import Dim, Expr, Shape, is_symbol, substitute, symbol, symbols
from ...dialects.shapes.facts import Facts


def alone(op: Operation, arguments: list[Argument] | None = None) -> ModuleOp:
    """A program that takes the operands of `op`, and returns its results. By default no two dims are related."""
    block = Block(arg_types=op.operand_types)
    copy = op.clone()
    copy.operands = block.args
    block.add_ops([copy, ReturnOp(*copy.results)])
    func = FuncOp("main", (op.operand_types, op.result_types), Region(block))
    if arguments is None:
        arguments = [Argument.declared(f"x{index}", *read_type(type)) for index, type in enumerate(op.operand_types)]
    Signature(arguments).write(func)
    return ModuleOp([func], {"pd.version": encode(FORMAT_VERSION)})


def one_op_programs(func: FuncOp) -> list[tuple[str, ModuleOp]]:
    """The name and the program of each different use of an op, inside branches and loops too."""
    analysis = Analysis(func)
    tensors = dict[SSAValue, Tensor]()
    with _IntoBodies(analysis.facts, tensors):
        replay(func.body.block, analysis.inputs, tensors)
    programs: dict[str, tuple[str, ModuleOp]] = {}
    for op in func.walk():
        if isinstance(op, PdOperation) and not op.regions and op.results[0] in tensors:
            module = alone(op, _arguments(op, tensors))
            programs.setdefault(str(module), (op.name, module))
    return list(programs.values())


class _IntoBodies(Handler):
    """Finds the dims of the values in every body."""

    def __init__(self, facts: Facts, tensors: dict[SSAValue, Tensor]):
        super().__init__(facts)
        self.tensors = tensors

    def primitive(self, call: Call, types: list[ResultType]) -> list[Tensor]:
        for body in bodies_of(call).values():
            if isinstance(body, BlockBody):
                own = own_arguments(call)
                with _IntoBodies(self.facts.scope(), self.tensors) as inner:
                    replay(body.region.block, [*map(inner.tensor, own), *call.args["captured"]], self.tensors)
        return super().primitive(call, types)


def _arguments(op: PdOperation, tensors: Mapping[SSAValue, Tensor]) -> list[Argument]:
    """The operands with their dims, which are named `d0`, `d1` and so on, so that equal uses give equal programs.

    An operand that stands for sizes says which ones it holds.
    """
    given = op.arguments()
    size_operands = [given.get(param.name) for param in op.SCHEMA.params if param.kind.stored == "either"]
    operands = [tensors[value] for value in op.operands]
    held = [
        tuple(x.elements) if value in size_operands and x.elements is not None and x.ndim == 1 else None
        for value, x in zip(op.operands, operands, strict=True)
    ]
    dims = [dim for x, elements in zip(operands, held, strict=True) for dim in (*x.shape, *(elements or ()))]
    bare = symbols(*filter(is_symbol, dims))
    # An expression stays one if its symbols can be read from the other dims.
    free = dict.fromkeys(dim for dim in dims if isinstance(dim, Expr) and (is_symbol(dim) or not dim.symbols <= bare))
    names: dict[str, Dim] = {dim.text: symbol(f"d{index}") for index, dim in enumerate(free)}

    def renamed(shape: Shape) -> Shape:
        return tuple(names[str(dim)] if dim in free else substitute(dim, names) for dim in shape)

    return [
        Argument(f"x{index}", _as_declared(renamed(x.shape), value), x.dtype, elements=elements and renamed(elements))
        for index, (value, x, elements) in enumerate(zip(op.operands, operands, held, strict=True))
    ]


def _as_declared(shape: Shape, value: SSAValue) -> Shape:
    sizes, _ = read_type(value.type)
    return tuple(dim if size is None else size for dim, size in zip(shape, sizes, strict=True))
