"""Paddle's executor. It has a scope of its own, and needs neither static mode nor Paddle's default programs."""

import re
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Lock
from typing import Any

import numpy as np
import paddle
from xdsl.dialects.builtin import ModuleOp

from ..dialects.core.dtypes import INT64, Array, as_dtype
from ..dialects.errors import Error, need, printable
from ..dialects.ir.signature import Signature, main_function
from ..formats.paddle.write.program import resident_json
from .engine import Engine, RunFailed

core: Any = paddle.base.core  # which has no type annotations
DenseTensor = Any
BFLOAT16 = as_dtype("bfloat16")  # which Paddle passes to NumPy as uint16


def _place(devices: object) -> Any:
    """Read a place, or a name such as "gpu:1". By default it is Paddle's current device."""
    if devices is None:
        devices = paddle.device.get_device()
    elif isinstance(devices, core.Place):  # a tensor's own is of the base class, which cannot take an array
        devices = str(devices).removeprefix("Place(").removesuffix(")")
    need(isinstance(devices, str), f"devices must be one place of Paddle's, or its name, not {devices!r:.60}")
    try:
        return paddle.device._convert_to_place(devices)  # pyright: ignore[reportPrivateUsage, reportArgumentType]
    except ValueError as error:
        raise Error(f"Paddle has no device {devices!r:.60} here: {_reason(error)}") from None


def _reason(error: Exception) -> str:
    """Paddle's message, without its C++ traceback."""
    return printable(re.split(r"Error Message Summary:\s*-+", str(error))[-1].strip(), 600)


class PaddleEngine(Engine[DenseTensor]):
    """A run lends its arguments to the scope's variables, and takes its results out of them. Neither is a copy."""

    def __init__(self, module: ModuleOp, devices: object, threads: int | None):
        need(threads is None, "Paddle sets its threads for the whole process, so the paddle back end takes none")
        self.place = _place(devices)
        func = main_function(module)
        text, self.inputs, self.outputs = resident_json(func)
        self.takes_seed = len(self.inputs) > len(Signature.read(func).arguments)
        self.program = core.pir.Program()
        with TemporaryDirectory() as folder:
            file = Path(folder, "program.json")
            file.write_text(text)
            core.deserialize_pir_program(str(file), self.program)
        for op in self.program.global_block().ops:
            if op.name() == "builtin.shadow_output":  # or its variable would be in an inner scope, out of reach
                op.operand_source(0).persistable = True
        self.scope = core.Scope()
        job = core.Job("default")
        job.set_skip_gc_vars(set(self.outputs))
        self.executor = core.StandaloneExecutor(self.place, core.Plan([job], {"default": self.program}), self.scope)
        self.lock = Lock()

    def put(self, weight: Array) -> DenseTensor:
        if weight.dtype == BFLOAT16:
            weight = weight.view(np.uint16)
        tensor = core.DenseTensor()
        tensor.set(np.asarray(weight, order="C"), self.place)
        return tensor

    def get(self, value: DenseTensor) -> Array:
        array = np.array(value)
        if array.dtype == np.uint16:
            return array.view(BFLOAT16)
        return array

    def run(self, inputs: Sequence[Array], weights: Sequence[DenseTensor], seed: int) -> list[DenseTensor]:
        if self.takes_seed:
            inputs = [*inputs, np.array(seed % 2**64, np.uint64).view(INT64)]
        return self.run_on_device([*map(self.put, inputs), *weights])

    def run_on_device(self, arguments: Sequence[DenseTensor]) -> list[DenseTensor]:
        """Run on arguments that are all on the device already."""
        with self.lock:
            for name, tensor in zip(self.inputs, arguments, strict=True):
                self.scope.var(name).get_tensor()._share_data_with(tensor)
            try:
                self.executor.run(self.inputs, False)
                return [core.DenseTensor()._share_data_with(self.scope.var(name).get_tensor()) for name in self.outputs]
            except Exception as error:  # its errors share no class
                raise RunFailed(_reason(error)) from None
            finally:  # or the next run would write into these buffers
                for name in (*self.inputs, *self.outputs):
                    self.scope.var(name).get_tensor()._clear()
