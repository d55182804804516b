"""Every engine. Its module imports a large package, and so is itself imported on first use."""

from typing import Any

from xdsl.dialects.builtin import ModuleOp

from ..formats.stablehlo.target import jax_target
from .engine import Backend, Engine


def _jax(module: ModuleOp, devices: object, threads: int | None) -> Engine[Any]:
    from .jax import JaxEngine

    return JaxEngine(module, devices, threads)


BACKENDS = {backend.name: backend for backend in [Backend("jax", ["jax"], "jax", jax_target, _jax)]}
