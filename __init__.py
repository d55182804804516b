"""Paddle programs in, gradients made of a few primitive ops out. What this module exports is the public surface."""

from .api import ops
from .api.files import from_paddle, load, parse, save
from .api.program import Program
from .api.tracing import InputSpec, trace
from .api.transforms import decompose, grad, split, value_and_grad, vjp
from .dialects.errors import Error
from .dialects.pd import PRIMITIVES

__all__ = [
    "PRIMITIVES",
    "Error",
    "InputSpec",
    "Program",
    "decompose",
    "from_paddle",
    "grad",
    "load",
    "ops",
    "parse",
    "save",
    "split",
    "trace",
    "value_and_grad",
    "vjp",
]
