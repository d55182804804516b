"""Paddle programs in, gradients made of a few primitive ops out. What this module exports is the public surface."""

from .api import ops
from .api.checking import check
from .api.compiling import compile
from .api.drawing import draw
from .api.loading import load, parse
from .api.program import Program
from .api.proving import prove
from .api.saving import save
from .api.specializing import specialize
from .api.to_jax import to_jax
from .api.tracing import InputSpec, trace
from .api.training import minimize
from .api.transforms import decompose, grad, jacobian, jvp, split, value_and_grad, vjp, vmap
from .api.user_ops import op, rule
from .dialects.core.params import Axis
from .dialects.core.tensor import Tensor
from .dialects.errors import Error
from .dialects.pd import LIBRARY_OPS, PRIMITIVES
from .frontend.entry_points import explain, from_paddle, to_static
from .lowering.decompose.target import Target
from .lowering.transforms.optimizers import SGD, AdamW, Momentum

__version__ = "0.2.0"

__all__ = [
    "LIBRARY_OPS",
    "PRIMITIVES",
    "SGD",
    "AdamW",
    "Axis",
    "Error",
    "InputSpec",
    "Momentum",
    "Program",
    "Target",
    "Tensor",
    "check",
    "compile",
    "decompose",
    "draw",
    "explain",
    "from_paddle",
    "grad",
    "jacobian",
    "jvp",
    "load",
    "minimize",
    "op",
    "ops",
    "parse",
    "prove",
    "rule",
    "save",
    "specialize",
    "split",
    "to_jax",
    "to_static",
    "trace",
    "value_and_grad",
    "vjp",
    "vmap",
]
