"""Which values of a gradient program can be computed before its cotangents are known."""

from ...dialects.core.schema import Call
from ...dialects.core.tensor import Tensor
from ...dialects.ir.analysis import Analysis
from ...dialects.shapes.dims import symbols
from .dataflow import dims_of, operands


class Phases:
    """A tensor is *late* if it needs a cotangent, and otherwise *early*.

    Sizes count too. `full(shape(g))` is early if the dims of `g` are those of an input. It is late if one of them is
    a symbol, such as `?3`, that only late tensors have.
    """

    def __init__(self, analysis: Analysis):
        self.late = set(analysis.with_role("cotangent"))
        self.late_sizes: dict[str, Tensor] = {}  # each symbol, with the late tensor that has it first
        early_sizes = {name for x in analysis.inputs if x not in self.late for name in _symbols_of(x)}
        for call, made in analysis.steps:
            is_early = self.late.isdisjoint(operands(call)) and symbols(*dims_of(call)) <= early_sizes
            for tensor in made:
                if is_early:
                    early_sizes |= _symbols_of(tensor)
                else:
                    self.late.add(tensor)
                    for name in _symbols_of(tensor) - early_sizes:
                        self.late_sizes.setdefault(name, tensor)
        for name in symbols(*(dim for x in analysis.inputs for dim in x.shape)):
            self.late_sizes.pop(name, None)  # an argument shows it, so nothing has to be computed

    def uses(self, call: Call) -> list[Tensor]:
        """List a call's operands, and the late tensors that give its sizes."""
        names = sorted(symbols(*dims_of(call)) & self.late_sizes.keys())
        return [*operands(call), *(self.late_sizes[name] for name in names)]


def _symbols_of(x: Tensor) -> frozenset[str]:
    if x.elements is None:
        return symbols(*x.shape)
    return symbols(*x.shape, *x.elements.flat)
