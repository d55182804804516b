"""One trace of a layer or function, for `to_static`: its program, and how to put a call through it."""

# pyright: reportAttributeAccessIssue=false, reportPrivateImportUsage=false, reportArgumentType=false

import random
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass

import numpy as np
import paddle
from paddle.nn import Layer
from paddle.pir import Value

from ..api.program import Program
from ..dialects.core.dtypes import FLOATS, HALVES, Array
from ..dialects.core.streams import is_random
from ..dialects.errors import Error
from ..dialects.ir.analysis import Analysis
from ..dialects.ir.signature import main_function
from ..formats.paddle.read.importer import build_module
from ..formats.paddle.read.supplied import Supplied
from ..formats.paddle.records import all_records
from .autograd import Differentiable
from .capture import REGISTRIES, capture, converted, finished, restored
from .tensors import as_array
from .trees import leaves_of, map_leaves

PLAIN = (type(None), bool, int, float, complex, str, bytes, np.generic, paddle.dtype)
Dims = Sequence[int | str | None]
# Results that differ from eager mode's by more than this share of the largest one are not the same function's.
MAX_ROUNDING = 0.05


class Refused(Error):
    """What cannot be converted, whichever sizes are dynamic."""


@dataclass
class Invocation:
    """A call as the user made it."""

    function: Callable[..., object]
    arguments: tuple[tuple[object, ...], dict[str, object]]
    tensors: list[paddle.Tensor]  # among the arguments
    layers: list[Layer]

    def with_tensors(self, function: Callable[..., object], tensors: Sequence[object]) -> object:
        rest = iter(tensors)
        args, kwargs = map_leaves(lambda leaf: next(rest) if isinstance(leaf, paddle.Tensor) else leaf, self.arguments)
        return function(*args, **kwargs)


class _Slot:
    """Stands for a result of the program, among what the function returns."""

    def __init__(self, place: int):
        self.place = place


class Conversion:
    """The program of one call, with the tensor arguments' sizes as in `dims`. None is a dynamic size."""

    def __init__(self, call: Invocation, dims: Sequence[Dims], supplied: Supplied):
        names = [f"x{place}" for place in range(len(dims))]
        specs = [
            paddle.static.InputSpec([dim if isinstance(dim, int) else None for dim in shape], x.dtype, name)
            for x, shape, name in zip(call.tensors, dims, names, strict=True)
        ]
        outputs: list[Value] = []

        def slot(leaf: object) -> object:
            if isinstance(leaf, paddle.Tensor):
                leaf = paddle.pir.core._convert_into_value(leaf)
            if isinstance(leaf, Value):
                outputs.append(leaf)
                return _Slot(len(outputs) - 1)
            if not isinstance(leaf, PLAIN):
                raise Refused(f"it returns a {type(leaf).__name__}; return tensors and numbers, in lists or dicts")
            return leaf

        def run(inputs: list[Value]) -> list[Value]:
            self.returned = map_leaves(slot, call.with_tensors(converted(call.function), inputs))
            return outputs

        with restored(call.layers), _refusing_python_state(call.layers):
            captured = capture(run, specs, call.layers)
        if any(record.name == "pd_op.pylayer" for record in all_records(captured.records)):
            raise Refused("it calls a PyLayer, whose own backward would be lost; call that outside the converted part")
        self.assigned = [(each.layer, each.name) for each in captured.assignments]
        self.output_count = len(captured.outputs)
        records = finished(captured.records, [*captured.outputs, *(each.value for each in captured.assignments)])
        self.program = Program(build_module(records, dict(zip(names, dims, strict=True)), supplied=supplied))
        self._updates = self.program.updates
        self.analysis = Analysis(main_function(self.program.module))
        self.is_random = any(is_random(step.call) for step in self.analysis.steps)
        self._differentiable = Differentiable(self.program)
        # A buffer is looked up at each call, since assigning to it binds another tensor.
        places = {id(x): (layer, name) for layer in call.layers for name, x in layer._buffers.items()}
        self._weights = {weight.name: captured.tensors[weight.name] for weight in self.program.signature.weights}
        self._buffers = {name: places[id(x)] for name, x in self._weights.items() if id(x) in places}

    def weights(self) -> dict[str, paddle.Tensor]:
        return self._weights | {name: layer._buffers[key] for name, (layer, key) in self._buffers.items()}

    def need_fit(self, tensors: Sequence[paddle.Tensor]) -> None:
        """Raises an error if the program is not for these sizes."""
        self.program.checker(*self._differentiable.arrays([*tensors, *self.weights().values()]))

    def __call__(self, tensors: Sequence[paddle.Tensor]) -> object:
        weights = self.weights()
        return self._delivered(self._results(tensors, weights), weights)

    def _results(self, tensors: Sequence[paddle.Tensor], weights: Mapping[str, paddle.Tensor]) -> list[paddle.Tensor]:
        seed = paddle.randint(0, 2**31 - 1).item() if self.is_random else 0  # so `paddle.seed` decides it
        return self._differentiable([*tensors, *weights.values()], seed)

    def _delivered(self, results: list[paddle.Tensor], weights: Mapping[str, paddle.Tensor]) -> object:
        for place, name in self._updates.items():
            np.copyto(as_array(weights[name]), as_array(results[place]))
        for (layer, name), result in zip(self.assigned, results[self.output_count :], strict=False):
            setattr(layer, name, result)
        return map_leaves(lambda leaf: results[leaf.place] if type(leaf) is _Slot else leaf, self.returned)

    def first_call(self, call: Invocation) -> object:
        """A call whose results are held against eager mode's before they take effect.

        Tracing can go wrong in silence: `paddle.trapezoid`, for one, takes a dynamic size to be -1.
        """
        weights = self.weights()
        expected = self._eager(call, [weights[name] for name in self._updates.values()])
        results = self._results(call.tensors, weights)
        for leaf, theirs in zip(leaves_of(self.returned), leaves_of(expected), strict=True):
            if type(leaf) is _Slot and isinstance(theirs, paddle.Tensor):
                self._need_alike(leaf.place, as_array(results[leaf.place]), as_array(theirs))
        return self._delivered(results, weights)

    def _eager(self, call: Invocation, updated: list[paddle.Tensor]) -> object:
        """Calls the function itself, and undoes its effects."""
        before, generator = [as_array(x).copy() for x in updated], paddle.get_rng_state()
        try:
            with restored(call.layers), paddle.no_grad():
                inputs = [x.detach().clone() for x in call.tensors]
                versions = [x.inplace_version for x in inputs]
                returned = call.with_tensors(call.function, inputs)
                if versions != [x.inplace_version for x in inputs]:
                    raise Refused("it changes a tensor argument in place; change a clone")
                return map_leaves(lambda x: x.clone() if isinstance(x, paddle.Tensor) else x, returned)
        finally:
            paddle.set_rng_state(generator)
            for tensor, array in zip(updated, before, strict=True):
                np.copyto(as_array(tensor), array)

    def _need_alike(self, place: int, ours: Array, theirs: Array) -> None:
        if (ours.ndim, ours.dtype) != (theirs.ndim, theirs.dtype) or (
            not self.is_random and ours.shape != theirs.shape
        ):
            raise Error(
                f"its result {place} is {ours.dtype}{list(ours.shape)} as Paddle traces it, "
                f"and {theirs.dtype}{list(theirs.shape)} in eager mode"
            )
        if self.is_random or ours.dtype not in FLOATS - HALVES:
            return
        finite = np.isfinite(ours) & np.isfinite(theirs)
        gap = np.max(np.abs(ours[finite] - theirs[finite]), initial=0)
        if gap > MAX_ROUNDING * np.max(np.abs(theirs[finite]), initial=0.01):
            raise Error(f"its result {place}, as Paddle traces it, differs from eager mode's by up to {gap:.3g}")


@contextmanager
def _refusing_python_state(layers: Sequence[Layer]) -> Generator[None]:
    """Python code runs once, in the trace, so what it changes or draws would not be changed or drawn again."""

    def attributes(layer: Layer) -> dict[str, object]:
        is_users = not type(layer).__module__.startswith("paddle.")
        items = vars(layer).items() if is_users else ()
        return {name: x for name, x in items if name not in REGISTRIES and isinstance(x, (*PLAIN, list, tuple, dict))}

    def generators() -> object:
        return random.getstate(), repr(np.random.get_state()[1:])

    before, drawn = {layer: attributes(layer) for layer in layers}, generators()
    for layer, values in before.items():
        vars(layer).update({name: copy(x) for name, x in values.items() if type(x) in (list, dict)})
    yield
    for layer, values in before.items():
        for name, new in attributes(layer).items():
            if new is not None and name != "_built" and not _is_same(values.get(name), new):
                raise Refused(f"it changes the Python attribute {type(layer).__name__}.{name}; keep state in a buffer")
    if generators() != drawn:
        raise Refused("it draws numbers from Python's or NumPy's generator; draw them with Paddle")


def _is_same(old: object, new: object) -> bool:
    olds, news = leaves_of(old), leaves_of(new)
    pairs = zip(olds, news, strict=False)
    return len(olds) == len(news) and all(
        a is b or (type(a) is type(b) and isinstance(a, PLAIN) and a == b) for a, b in pairs
    )
