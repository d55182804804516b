"""The passes of `xdsl-opt`."""

from dataclasses import dataclass
from typing import Literal

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.dialects.func import FuncOp
from xdsl.passes import ModulePass

from ..dialects.core.tensor import Tensor
from ..dialects.errors import diagnostics
from ..dialects.ir.analysis import Analysis
from ..dialects.ir.attributes import encode
from ..dialects.ir.signature import check_version, has_signature, main_function
from .decompose.decompose import decompose
from .decompose.precision import round_products
from .decompose.target import as_target
from .transforms.autodiff import differentiate
from .transforms.inline import inline
from .transforms.split import split


@dataclass(frozen=True)
class InlinePass(ModulePass):
    """Inlines the calls in `@main`, and turns its `scf` and `arith.constant` into `pd` ops."""

    name = "pd-inline"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        with diagnostics():
            inline(op)


@dataclass(frozen=True)
class AutodiffPass(ModulePass):
    """Adds cotangent arguments, grad ops and gradient results to `@main`."""

    name = "pd-autodiff"
    wrt: tuple[str, ...] = ()

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        with diagnostics():
            inline(op)
            differentiate(main_function(op), self.wrt or None)


@dataclass(frozen=True)
class DecomposePass(ModulePass):
    """Rewrites every op but those in `keep` for `target`, a TOML file, or else to primitives, and simplifies."""

    name = "pd-decompose"
    keep: tuple[str, ...] = ()
    assume_no_broadcast: bool = False
    target: str | None = None

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        with diagnostics():
            check_version(op)
            target = as_target(self.target).keeping(self.keep, (inner.name for inner in op.walk()))
            decompose(op, target, no_broadcast=self.assume_no_broadcast)


@dataclass(frozen=True)
class MixedPrecisionPass(ModulePass):
    """Rounds the float32 operands of products and convolutions to bfloat16. It follows `pd-decompose`."""

    name = "pd-mixed-precision"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        with diagnostics():
            check_version(op)
            round_products(op)


@dataclass(frozen=True)
class SplitPass(ModulePass):
    """Replaces `@main` with `@forward` and `@backward`, or with the one that `only` names, as `@main`."""

    name = "pd-split"
    save_all: bool = False
    only: Literal["forward", "backward"] | None = None

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        with diagnostics():
            forward = main_function(op)
            halves = {"forward": forward, "backward": main_function(split(forward, save_all=self.save_all))}
        for name, func in halves.items():
            func.detach()
            if self.only in (None, name):
                func.sym_name = StringAttr("main" if self.only else name)
                op.body.block.add_op(func)


@dataclass(frozen=True)
class PrintShapesPass(ModulePass):
    """Writes each value's symbolic shape into the IR, as `pd.shapes`."""

    name = "pd-print-shapes"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        with diagnostics():
            check_version(op)
            for func in op.ops:
                if isinstance(func, FuncOp) and has_signature(func):
                    annotate_shapes(func)


def shape_text(tensor: Tensor) -> str:
    elements = tensor.elements
    if elements is None:
        return f"{list(tensor.shape)}"
    return f"{list(tensor.shape)} = {elements.tolist()}"


def annotate_shapes(func: FuncOp) -> None:
    """Give each op the attribute `pd.shapes`, and the function one for its arguments."""
    analysis = Analysis(func)
    for op, (_, results) in zip(analysis.operations, analysis.steps, strict=True):
        op.attributes["pd.shapes"] = encode([shape_text(result) for result in results])
    func.attributes["pd.shapes"] = encode([shape_text(tensor) for tensor in analysis.inputs])
