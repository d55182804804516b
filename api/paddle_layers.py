"""Programs from live Paddle objects."""

from collections.abc import Callable, Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING

from ..dialects.errors import need
from .program import Program
from .tracing import InputSpec

if TYPE_CHECKING:
    import paddle


def from_paddle(
    layer: Callable[..., object], input_spec: "Sequence[InputSpec | paddle.static.InputSpec]", *, training: bool = False
) -> Program:
    """The program of a `paddle.nn.Layer` or a function, with its weights. The specs are ours or Paddle's.

    `training` decides the mode whatever the layer's own is. Buffers that `forward` changes are in `updates`.
    This needs Paddle.
    """
    need(find_spec("paddle"), "from_paddle needs Paddle: pip install paddlepaddle")
    from .paddle.programs import from_layer

    need(callable(layer), f"from_paddle takes a paddle.nn.Layer or a function, not {type(layer).__name__}")
    specs = list(input_spec) if isinstance(input_spec, Sequence) else [input_spec]
    need(all(hasattr(spec, "shape") for spec in specs), "from_paddle needs an InputSpec for each input")
    return from_layer(layer, specs, training=training)
