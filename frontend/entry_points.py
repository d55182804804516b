"""Programs from live Paddle objects."""

from collections.abc import Callable, Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING, TypeVar, overload

from ..api.program import Program
from ..api.tracing import InputSpec
from ..dialects.errors import need
from ..formats.paddle.read.supplied import Ops, by_paddle_name

if TYPE_CHECKING:
    import paddle

Converted = TypeVar("Converted", bound=Callable[..., object])


def from_paddle(
    layer: "Callable[..., object] | paddle.static.Program",
    input_spec: "Sequence[InputSpec | paddle.static.InputSpec]" = (),
    *,
    training: bool = False,
    ops: Ops = (),
    outputs: Sequence[object] = (),
    scope: object = None,
) -> Program:
    """The program of a `paddle.nn.Layer` or a function, with its weights. The specs are ours or Paddle's.

    `training` decides the mode whatever the layer's own is. Buffers that `forward` changes are in `updates`.
    `ops` are functions for Paddle ops that we lack. This needs Paddle.

    A `paddle.static.Program` takes no specs. Its results are `outputs`, by default those that it fetches or else its
    loss, and its weights are read from `scope`, by default the global one.
    """
    need(find_spec("paddle"), "from_paddle needs Paddle: pip install paddlepaddle")
    import paddle

    from .programs import from_layer, from_static

    if isinstance(layer, paddle.static.Program):
        need(not input_spec and not training, "a static Program has its own inputs and mode; name results in `outputs`")
        values = list(outputs) if isinstance(outputs, Sequence) else [outputs]
        need(all(isinstance(each, paddle.pir.Value) for each in values), "outputs must be values of the Program")  # pyright: ignore
        return from_static(layer, values, scope, by_paddle_name(ops))  # pyright: ignore[reportArgumentType]
    need(callable(layer), f"from_paddle takes a paddle.nn.Layer, a Program or a function, not {type(layer).__name__}")
    need(not outputs and scope is None, "outputs and scope apply to a static Program")
    specs = list(input_spec) if isinstance(input_spec, Sequence) else [input_spec]
    need(all(hasattr(spec, "shape") for spec in specs), "from_paddle needs an InputSpec for each input")
    return from_layer(layer, specs, training=training, supplied=by_paddle_name(ops))


@overload
def to_static(layer: Converted, input_spec: object = None, *, ops: Ops = ()) -> Converted: ...
@overload
def to_static(*, input_spec: object = None, ops: Ops = ()) -> Callable[[Converted], Converted]: ...
def to_static(layer: Callable[..., object] | None = None, input_spec: object = None, *, ops: Ops = ()) -> object:
    """Make a `paddle.nn.Layer` run its forward and backward pass as our compiled code, and return it.

    It also decorates a function, a method or a layer's class. `input_spec` has a spec for each tensor argument;
    without it, the sizes that can vary are dynamic. `ops` are functions for Paddle ops that we lack. This needs Paddle.
    """
    need(find_spec("paddle"), "to_static needs Paddle: pip install paddlepaddle")
    from paddle.nn import Layer

    from .static import StaticFunction

    if layer is None:
        return lambda layer: to_static(layer, input_spec, ops=ops)
    need(callable(layer), f"to_static takes a paddle.nn.Layer or a function, not {type(layer).__name__}")
    has_forward = isinstance(layer, Layer) or (isinstance(layer, type) and issubclass(layer, Layer))
    function = layer.forward if has_forward else layer  # pyright: ignore[reportFunctionMemberAccess]
    static = StaticFunction(
        function.function if isinstance(function, StaticFunction) else function, input_spec, by_paddle_name(ops)
    )
    if not has_forward:
        return static
    layer.forward = static  # pyright: ignore[reportFunctionMemberAccess, reportAttributeAccessIssue]
    return layer
