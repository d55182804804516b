"""ONNX Runtime. Weights are `OrtValue`s on the provider's device, bound to the session's inputs at each run."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnxruntime import OrtValue
from xdsl.dialects.builtin import ModuleOp

from ..dialects.core.dtypes import INT64, Array
from ..dialects.errors import Error, need, printable
from ..dialects.ir.signature import Signature, main_function
from ..formats.onnx.write.graph import element_type
from ..formats.onnx.write.model import build_model
from .engine import Engine, RunFailed

Provider = tuple[str, dict[str, Any]]
# The memory in which a provider computes, where that is not the host's.
MEMORIES = {"CUDAExecutionProvider": "cuda", "TensorrtExecutionProvider": "cuda", "CANNExecutionProvider": "cann"}
# Unless the user asks for TF32, products keep float32's precision.
DEFAULT_OPTIONS = {"CUDAExecutionProvider": {"use_tf32": 0}}
ONLY_FATAL = 4  # a failed run is raised, so it need not be logged too


def _providers(devices: object) -> list[Provider]:
    """Read `devices` as a session reads `providers`, or one of them: a name, or a name with its options."""
    match devices:
        case None:
            listed = ["CPUExecutionProvider"]
        case str() | (str(), dict()):
            listed = [devices]
        case [_, *_]:
            listed = list[object](devices)
        case _:
            raise Error(f"devices must name execution providers, such as 'CPUExecutionProvider', not {devices!r:.60}")
    available = onnxruntime.get_available_providers()
    providers: list[Provider] = []
    for entry in listed:
        match entry:
            case str() if entry in available:
                providers.append((entry, {}))
            case (str() as name, dict() as options) if name in available:
                providers.append((name, options))
            case _:
                raise Error(f"ONNX Runtime has no provider {entry!r:.60} here; it has {', '.join(available)}")
    return [(name, DEFAULT_OPTIONS.get(name, {}) | options) for name, options in providers]


class OnnxRuntimeEngine(Engine[OrtValue]):
    def __init__(self, module: ModuleOp, devices: object, threads: int | None):
        providers = _providers(devices)
        first, settings = providers[0]
        if MEMORIES.get(first) == "cuda":
            onnxruntime.preload_dlls()  # CUDA's libraries, where pip installed them
        func = main_function(module)
        model = build_model(func, seed_is_optional=False, checks_values=first != "CPUExecutionProvider")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads or 0
        options.log_severity_level = ONLY_FATAL
        try:
            self.session = onnxruntime.InferenceSession(
                model.SerializeToString(), options, providers, enable_fallback=False
            )
        except Exception as error:  # its errors share no class
            raise Error(f"ONNX Runtime cannot compile this program: {printable(str(error), 600)}") from None
        need(first in self.session.get_providers(), f"ONNX Runtime could not start {first}")
        self.device = MEMORIES.get(first, "cpu"), int(settings.get("device_id", 0))
        self.inputs = [each.name for each in model.graph.input]
        self.outputs = [each.name for each in model.graph.output]
        self.takes_seed = len(self.inputs) > len(Signature.read(func).arguments)

    def put(self, weight: Array) -> OrtValue:
        on_device = OrtValue.ortvalue_from_shape_and_type(weight.shape, element_type(weight.dtype), *self.device)
        if weight.size:
            on_device.update_inplace(_on_host(weight))
        return on_device

    def get(self, value: OrtValue) -> Array:
        array = np.empty(value.shape(), onnx.helper.tensor_dtype_to_np_dtype(value.element_type()))
        if array.size:
            _on_host(array).update_inplace(value)
        return array

    def run(self, inputs: Sequence[Array], weights: Sequence[OrtValue], seed: int) -> list[OrtValue]:
        if self.takes_seed:
            inputs = [*inputs, np.array(seed % 2**64, np.uint64).view(INT64)]
        values = [*map(_on_host, inputs), *weights]
        binding = self.session.io_binding()
        for name, value in zip(self.inputs, values, strict=True):
            binding.bind_ortvalue_input(name, value)
        for name in self.outputs:
            binding.bind_output(name, *self.device)
        try:
            self.session.run_with_iobinding(binding)
        except Exception as error:
            raise RunFailed(str(error)) from None
        return binding.get_outputs()


def _on_host(array: Array) -> OrtValue:
    """A view of the array, if that is contiguous."""
    return OrtValue.ortvalue_from_numpy_with_onnx_type(np.asarray(array, order="C"), element_type(array.dtype))
