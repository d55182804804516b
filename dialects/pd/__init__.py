"""Every op, as `pd.matmul`, and its xDSL class, as `pd.MatmulOp`. Each module here holds one family."""

from collections.abc import Iterable
from functools import cache
from importlib import import_module
from pkgutil import iter_modules
from typing import TYPE_CHECKING

from xdsl.ir import Dialect

from ..core import registry
from ..core.control import ControlOp
from ..core.op import Op
from ..core.schema import Schema
from ..core.traits import Library
from ..ir.bodies import ConditionOp, YieldOp
from ..ir.operation import PdOperation, class_name, op_class
from . import complex_numbers, fourier
from .control import CONTROL_OPS

if TYPE_CHECKING:  # at run time, the ops come from the registry
    from .activation import *
    from .alignment import *
    from .arithmetic import *
    from .assertions import *
    from .assignment import *
    from .casts import *
    from .contraction import *
    from .convolution import *
    from .detection import *
    from .detector_heads import *
    from .diagonals import *
    from .factorizations import *
    from .fourier import *
    from .fused import *
    from .image import *
    from .indexing import *
    from .interpolation import *
    from .least_squares import *
    from .linalg import *
    from .logic import *
    from .loss import *
    from .movement import *
    from .normalization import *
    from .optimizers import *
    from .order_statistics import *
    from .ordering import *
    from .pooling import *
    from .ranges import *
    from .recurrent import *
    from .reduction import *
    from .regions_of_interest import *
    from .sampling import *
    from .scans import *
    from .segments import *
    from .slicing import *
    from .sources import *
    from .special import *
    from .trigonometry import *
    from .unary import *
    from .views import *
    from .windows import *

for _family in iter_modules(__path__):
    import_module(f".{_family.name}", __name__)

OPS: dict[str, Op[object]] = {op.name: op for op in vars(registry.ops).values()}
LIBRARY_OPS = frozenset(name for name in OPS if OPS[name].has(Library))
PRIMITIVES = frozenset(name for name in OPS if OPS[name].primitive) - LIBRARY_OPS
# Paddle's ops that make or take only complex tensors. They trace other ops, and have no operation of their own.
COMPLEX_FUNCTIONS = {
    function.__name__: function
    for function in (
        *(complex_numbers.complex, complex_numbers.real, complex_numbers.imag, complex_numbers.conj),
        *(complex_numbers.as_complex, complex_numbers.as_real),
        *(fourier.fft_c2c, fourier.fft_r2c, fourier.fft_c2r, fourier.stft),
    )
}
complex_numbers.extend_linear_ops(OPS.values())
globals().update(vars(registry.ops))


def with_grad_ops(ops: Iterable[Op[object] | ControlOp]) -> dict[str, Schema]:
    schemas: dict[str, Schema] = {}
    for op in ops:
        schemas[op.name] = op
        if op.differentiable:
            schemas[op.grad.name] = op.grad
    return schemas


def _schemas() -> Iterable[Schema]:
    return with_grad_ops([*OPS.values(), *CONTROL_OPS]).values()


@cache
def dialect() -> Dialect:
    return Dialect("pd", [*map(op_class, _schemas()), YieldOp, ConditionOp])


def __getattr__(name: str) -> type[PdOperation]:
    """A class is made when it is first asked for, which keeps the import fast."""
    if name.endswith("Op"):
        for schema in _schemas():
            if class_name(schema) == name:
                return op_class(schema)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
