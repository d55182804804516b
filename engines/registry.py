"""Every engine. Its module imports a large package, and so is itself imported on first use."""

from typing import Any

from xdsl.dialects.builtin import ModuleOp

from ..formats.onnx.write.legalize import onnx_target
from ..formats.paddle.write.legalize import paddle_target
from ..formats.stablehlo.target import jax_target
from .engine import Backend, Engine


def _jax(module: ModuleOp, devices: object, threads: int | None) -> Engine[Any]:
    from .jax import JaxEngine

    return JaxEngine(module, devices, threads)


def _onnxruntime(module: ModuleOp, devices: object, threads: int | None) -> Engine[Any]:
    from .onnxruntime import OnnxRuntimeEngine

    return OnnxRuntimeEngine(module, devices, threads)


def _paddle(module: ModuleOp, devices: object, threads: int | None) -> Engine[Any]:
    from .paddle import PaddleEngine

    return PaddleEngine(module, devices, threads)


_ALL = [
    Backend("jax", ["jax"], "jax", jax_target, _jax),
    Backend("onnxruntime", ["onnx", "onnxruntime"], "onnxruntime", onnx_target, _onnxruntime),
    Backend("paddle", ["paddle"], "paddle", paddle_target, _paddle),
]
BACKENDS = {backend.name: backend for backend in _ALL}
