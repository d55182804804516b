"""Programs from live Paddle layers."""

import inspect
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..dialects.core.dtypes import as_dtype
from ..dialects.errors import Error, need
from ..dialects.ir.signature import read_dims
from ..dialects.shapes.dims import Expr
from ..formats.files import read_text
from ..formats.paddle.importer import build_module
from ..formats.paddle.json_form import read_json
from ..formats.paddle.weights import read_weights
from .program import Program
from .tracing import InputSpec


def _reached(function: Any) -> list[Any]:
    """A callable and what it refers to, among which are the layers whose weights it uses."""
    if not (inspect.isfunction(function) or inspect.ismethod(function)):
        return [function]
    names = inspect.getclosurevars(function)
    return [getattr(function, "__self__", None), *names.nonlocals.values(), *names.globals.values()]


def from_paddle(layer: Any, input_spec: Sequence[Any], *, training: bool = False) -> Program:
    """The program of a `paddle.nn.Layer` or a function, with its weights. The specs are ours or Paddle's.

    `training` is as in `load`, and decides the mode whatever the layer's own is. This needs Paddle.
    """
    try:
        import paddle  # pyright: ignore[reportMissingImports]
    except ImportError:
        raise Error("from_paddle needs Paddle: pip install paddlepaddle") from None
    need(callable(layer), f"from_paddle takes a paddle.nn.Layer or a function, not {type(layer).__name__}")
    specs: list[Any] = list(input_spec) if isinstance(input_spec, list | tuple) else [input_spec]
    need(all(hasattr(spec, "shape") for spec in specs), "from_paddle needs an InputSpec for each input")
    names = [getattr(spec, "name", None) or f"x{index}" for index, spec in enumerate(specs)]
    shapes = {name: list(spec.shape) for name, spec in zip(names, specs, strict=True)}
    paddle_specs = [
        paddle.static.InputSpec(
            [None if isinstance(dim, Expr) else dim for dim in read_dims(name, shapes[name])],
            str(as_dtype(spec.dtype)) if isinstance(spec, InputSpec) else spec.dtype,  # pyright: ignore
            name,
        )
        for name, spec in zip(names, specs, strict=True)
    ]

    class Whole(paddle.nn.Layer):
        """Paddle saves `forward` alone: it skips the outermost layer's hooks, and cannot fill `*args`."""

        def __init__(self) -> None:
            super().__init__()
            self.parts = paddle.nn.LayerList([each for each in _reached(layer) if isinstance(each, paddle.nn.Layer)])

        def forward(self, inputs: list[Any]) -> Any:
            return layer(*inputs)

    # Saving turns each layer's `forward` into a static function, so we put the layers back afterwards.
    whole = Whole()
    layers = whole.sublayers()
    states = [dict(vars(each)) for each in layers]
    with tempfile.TemporaryDirectory() as folder:
        try:
            for each in layers:
                each.training = training
            static = paddle.jit.to_static(whole, input_spec=[paddle_specs], full_graph=True)
            paddle.jit.save(static, f"{folder}/layer")
        except Exception as error:  # Paddle raises many kinds
            raise Error(f"Paddle could not save the layer: {str(error).strip()[-500:]}") from error
        finally:
            for each, state in zip(layers, states, strict=True):
                vars(each).clear()
                vars(each).update(state)
        records = read_json(read_text(Path(folder, "layer.json")))
        program = Program(build_module(records, shapes, training=training, saved_in_training=training))
        if weights := program._signature.weights:
            program.parameters = read_weights(Path(folder, "layer.pdiparams"), weights)
        return program
