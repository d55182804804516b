"""Every op, by family. `OPS` is computed from what the modules declare."""

from typing import Any

from xdsl.ir import Dialect

from ..schema import Op
from .activation import *
from .arithmetic import *
from .assignment import *
from .contraction import *
from .convolution import *
from .criteria import *
from .image import *
from .indexing import *
from .interpolation import *
from .linalg import *
from .logic import *
from .loss import *
from .movement import *
from .normalization import *
from .ordering import *
from .pooling import *
from .random import *
from .reduction import *
from .rescaling import *
from .scans import *
from .slicing import *
from .sources import *
from .special import *
from .unary import *
from .windows import *

OPS: dict[str, Op[Any]] = {value.name: value for value in list(globals().values()) if isinstance(value, Op)}
PRIMITIVES = frozenset(name for name in OPS if OPS[name].primitive)


def with_grad_ops(ops: Any) -> dict[str, Op[Any]]:
    return {each.name: each for op in ops for each in ([op, op.grad] if op.differentiable else [op])}


def dialect() -> Dialect:
    return Dialect("pd", [op.ir_class for op in with_grad_ops(OPS.values()).values()])
