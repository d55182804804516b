"""How a program runs on Paddle's tensors: as native code on the CPU, or in Paddle's executor where they are."""

# pyright: reportAttributeAccessIssue=false, reportPrivateImportUsage=false, reportArgumentType=false, reportCallIssue=false

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
import paddle

from ...api.compiling import compile, compile_halves
from ...api.program import Program
from ...api.transforms import decompose
from ...dialects.core.dtypes import Array
from ...dialects.errors import Error, need
from ...engines.engine import RunFailed
from ...formats.paddle.write.legalize import paddle_target
from ...interp.arguments import owner_of
from ...lowering.decompose.precision import Precision
from ...lowering.decompose.target import Target
from ..tensors import View, as_array, as_tensor, copied, dtype_of, overwrite

Value = TypeVar("Value")


class Backend(ABC, Generic[Value]):
    """A `Value` is a tensor as the back end takes it, in the same memory."""

    @abstractmethod
    def lower(self, program: Program, precision: Precision = "float32") -> Program: ...

    @abstractmethod
    def compile(self, program: Program) -> Program: ...

    def compile_halves(self, forward: Program, backward: Program) -> tuple[Program, Program]:
        return self.compile(forward), self.compile(backward)

    @abstractmethod
    def value(self, tensor: paddle.Tensor) -> Value: ...

    @abstractmethod
    def tensor(self, value: Value) -> paddle.Tensor: ...

    @abstractmethod
    def copy(self, value: Value) -> Value: ...

    @abstractmethod
    def run(self, program: Program, inputs: Sequence[Value | None], weights: dict[str, Value]) -> Sequence[Value]:
        """Call what `compile` gave. It is given its weights, so that two calls share nothing."""

    def overwrite(self, target: paddle.Tensor, read: Callable[[paddle.Tensor], Value], new: Value) -> None:
        """Write to a weight, which `read` reads, without counting a new version of it."""
        overwrite(target, self.tensor(new))

    def weight_reader(self) -> Callable[[paddle.Tensor], Value]:
        """Return `value`, for one weight."""
        return self.value

    def apart_from(self, values: Sequence[Value], others: Sequence[Value]) -> Sequence[Value]:
        """Return the values in memory that none of the others uses, since either may be changed in place."""
        return values


@dataclass(frozen=True)
class Native(Backend[Array]):
    threads: int | None
    target: Target | None

    def lower(self, program: Program, precision: Precision = "float32") -> Program:
        return decompose(program, target=self.target, precision=precision)

    def compile(self, program: Program) -> Program:
        return compile(self._for_target(program), threads=self.threads)

    def compile_halves(self, forward: Program, backward: Program) -> tuple[Program, Program]:
        return compile_halves(self._for_target(forward), self._for_target(backward), self.threads)

    def _for_target(self, program: Program) -> Program:
        return program if self.target is None else self.lower(program)

    def value(self, tensor: paddle.Tensor) -> Array:
        return as_array(tensor)

    def tensor(self, value: Array) -> paddle.Tensor:
        return as_tensor(value)

    def copy(self, value: Array) -> Array:
        return value.copy()

    def run(self, program: Program, inputs: Sequence[Array | None], weights: dict[str, Array]) -> Sequence[Array]:
        return program._without(inputs).run(*program.checker(inputs, weights), 0)

    def overwrite(self, target: paddle.Tensor, read: Callable[[paddle.Tensor], Array], new: Array) -> None:
        if target.is_contiguous():
            read(target)[...] = new
        else:
            super().overwrite(target, read, new)

    def weight_reader(self) -> View:
        return View()

    def apart_from(self, values: Sequence[Array], others: Sequence[Array]) -> Sequence[Array]:
        owners = {id(owner_of(each)) for each in others}
        return [x.copy("K") if id(owner_of(x)) in owners else x for x in values]


@dataclass(frozen=True)
class Executor(Backend[paddle.Tensor]):
    """Each result has memory of its own."""

    place: Any
    target: Target | None

    def lower(self, program: Program, precision: Precision = "float32") -> Program:
        return decompose(program, target=self.target or paddle_target(program.signature), precision=precision)

    def compile(self, program: Program) -> Program:
        return compile(self.lower(program), backend="paddle", devices=self.place)

    def value(self, tensor: paddle.Tensor) -> paddle.Tensor:
        tensor = tensor.detach().contiguous()
        if tensor.place._equals(self.place):
            return tensor
        need(tensor.place.is_cpu_place(), f"the tensor {tensor.name} is not on {self.place}")
        return tensor._copy_to(self.place, True)

    def tensor(self, value: paddle.Tensor) -> paddle.Tensor:
        return value

    def copy(self, value: paddle.Tensor) -> paddle.Tensor:
        return value.clone()

    def run(
        self, program: Program, inputs: Sequence[paddle.Tensor | None], weights: dict[str, paddle.Tensor]
    ) -> Sequence[paddle.Tensor]:
        declared = program.signature.inputs
        stand_ins = [_stand_in(x, holds_sizes=bool(each.elements)) for x, each in zip(inputs, declared, strict=True)]
        checked, _ = program.checker(stand_ins, {name: _stand_in(x) for name, x in weights.items()})
        engine = program._without(inputs).engine
        arguments = []
        for x, array in zip([*inputs, *weights.values()], checked, strict=True):
            if x is None:
                arguments.append(engine.put(array))
            else:
                arguments.append((x if dtype_of(x) == array.dtype else x.astype(array.dtype.name)).value().get_tensor())
        try:
            return [paddle.Tensor(result, self.place) for result in engine.run_on_device(arguments)]
        except RunFailed as failure:
            raise Error(str(failure)) from None


def _stand_in(x: paddle.Tensor | None, *, holds_sizes: bool = False) -> Array | None:
    """Return an array for the checks of a call, which read no elements but sizes."""
    if x is None:
        return None
    if holds_sizes:
        return copied(x)
    return np.broadcast_to(np.zeros((), dtype_of(x)), x.shape)


@dataclass(frozen=True)
class BackendOptions:
    """The arguments of `to_static` that choose a back end."""

    name: str | None
    target: Target | None
    threads: int | None
    precision: Precision = "float32"
    on_compiling: Callable[[], object] = lambda: None

    def for_tensors(self, tensors: Sequence[paddle.Tensor]) -> Backend[Any]:
        """By default, tensors that are not on the CPU stay where they are."""
        devices = [x.place for x in tensors if not x.place.is_cpu_place()]
        if self.name == "native" or (self.name is None and not devices):
            return Native(self.threads, self.target)
        return Executor(devices[0] if devices else paddle.CPUPlace(), self.target)
