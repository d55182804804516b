"""Building a function, or rewriting one, with its signature."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Self, TypeAlias

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Block, Region
from xdsl.pattern_rewriter import PatternRewriterListener

from ..core.dtypes import tensor_type
from ..core.streams import Streams
from ..core.tensor import Tensor
from ..shapes.dims import symbols
from ..shapes.facts import Facts
from .attributes import encode
from .emitter import Emitter
from .signature import FORMAT_VERSION, Argument, Signature

MakeEmitter: TypeAlias = Callable[[Block, Facts], Emitter]


class FunctionEditor:
    """An emitter for the body of a function. Within `with`, calls go to it."""

    def __init__(
        self,
        func: FuncOp,
        emitter: MakeEmitter = Emitter,
        facts: Facts | None = None,
        signature: Signature | None = None,
    ):
        self.func = func
        self.signature = signature or Signature.read(func)
        self.emitter = emitter(func.body.block, facts or Facts())
        self.inputs = self.emitter.declare(self.signature, func.args)
        self._entered = ExitStack()

    def __enter__(self) -> Self:
        self._entered.enter_context(self.emitter)
        return self

    def __exit__(self, *_: object) -> None:
        self._entered.close()

    def add_argument(self, index: int, argument: Argument) -> Tensor:
        self.signature.arguments.insert(index, argument)
        value = self.func.body.block.insert_arg(tensor_type(argument.shape, argument.dtype), index)
        self.inputs.insert(index, self.emitter.declare_argument(argument, value))
        return self.inputs[index]

    def finish(self, outputs: Sequence[Tensor], listener: PatternRewriterListener | None = None) -> None:
        """Set the results, and store on the function what the proofs relied on."""
        self.emitter.finish(outputs, listener)
        replace(self.signature, requirements=self.emitter.facts.requirements).write(self.func)


class Tracer(FunctionEditor):
    """Builds a new program: `module`, whose `@main` has the given signature."""

    def __init__(self, signature: Signature, emitter: MakeEmitter = Emitter, facts: Facts | None = None):
        types = [tensor_type(argument.shape, argument.dtype) for argument in signature.arguments]
        func = FuncOp("main", (types, []), Region(Block([ReturnOp()], arg_types=types)))
        super().__init__(func, emitter, facts, signature)
        self.module = ModuleOp([func], {"pd.version": encode(FORMAT_VERSION)})
        self.streams = Streams()

    def __enter__(self) -> Self:
        self._entered.enter_context(self.streams)
        return super().__enter__()


def keep_results(func: FuncOp, positions: Sequence[int]) -> None:
    """Drop a function's other results, and what only they needed."""
    with FunctionEditor(func) as editor:
        outputs = editor.emitter.rewrite(editor.inputs)
        signature = editor.signature
        moved = {old: new for new, old in enumerate(positions)}
        signature.updates = {moved[old]: name for old, name in signature.updates.items() if old in moved}
        signature.gradients = {moved[old]: name for old, name in signature.gradients.items() if old in moved}
        signature.saved = [moved[old] for old in signature.saved if old in moved]
        signature.complex = [moved[old] for old in signature.complex if old in moved]
        editor.finish([outputs[position] for position in positions])


def drop_cotangents(func: FuncOp) -> None:
    """They must be unused."""
    signature = Signature.read(func)
    for value, argument in zip(list(func.args), signature.arguments, strict=True):
        if argument.role == "cotangent":
            func.body.block.erase_arg(value)
    arguments = [argument for argument in signature.arguments if argument.role != "cotangent"]
    known = symbols(*(dim for argument in arguments for dim in argument.all_dims))
    requirements = {
        each: why for each, why in signature.requirements.items() if symbols(each.left, each.right) <= known
    }
    replace(signature, arguments=arguments, requirements=requirements).write(func)
