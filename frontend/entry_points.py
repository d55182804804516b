"""Programs from live Paddle objects."""

from collections.abc import Callable, Sequence
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, TypeVar, overload

from ..api.program import Program
from ..api.tracing import InputSpec
from ..dialects.errors import need
from ..formats.paddle.read.supplied import Ops, by_paddle_name
from ..lowering.decompose.precision import Precision, need_precision
from ..lowering.decompose.target import TargetLike, as_target
from .report import Report

if TYPE_CHECKING:
    import paddle

Converted = TypeVar("Converted")
PADDLE_VERSIONS = ("3.2", "3.3")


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
    _need_paddle("from_paddle")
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
def to_static(
    layer: Converted,
    input_spec: object = None,
    *,
    ops: Ops = (),
    full_graph: bool = False,
    threads: int | None = None,
    precision: Precision = "float32",
    backend: str | None = None,
    target: TargetLike | None = None,
) -> Converted: ...
@overload
def to_static(
    *,
    input_spec: object = None,
    ops: Ops = (),
    full_graph: bool = False,
    threads: int | None = None,
    precision: Precision = "float32",
    backend: str | None = None,
    target: TargetLike | None = None,
) -> Callable[[Converted], Converted]: ...
def to_static(
    layer: object = None,
    input_spec: object = None,
    *,
    ops: Ops = (),
    full_graph: bool = False,
    threads: int | None = None,
    precision: Precision = "float32",
    backend: str | None = None,
    target: TargetLike | None = None,
) -> object:
    """Make a `paddle.nn.Layer` run as our compiled code wherever that gives what eager mode does, and return it.

    It also takes an optimizer, and decorates a function, a method or a layer's class. `input_spec` has a spec for each
    tensor argument; without it, the sizes that can vary are dynamic. `ops` are functions for Paddle ops that we lack.
    With `full_graph`, a part that would run as Python is an error. `backend` is "native", or "paddle" for Paddle's own
    kernels, the default for tensors that are not on the CPU; with a `target`, only its ops run. With the
    `precision` "bfloat16", compiled products and convolutions round their operands to it. This needs Paddle.
    """
    _need_paddle("to_static")
    from paddle.nn import Layer
    from paddle.optimizer import Optimizer

    from .graph.backends import BackendOptions
    from .optimizer import convert_optimizer
    from .static import Options, StaticFunction

    need(threads is None or (type(threads) is int and threads > 0), "threads must be a positive integer")
    need_precision(precision)
    if layer is None:
        return partial(
            to_static,
            input_spec=input_spec,
            ops=ops,
            full_graph=full_graph,
            threads=threads,
            precision=precision,
            backend=backend,
            target=target,
        )
    need(backend in (None, "native", "paddle"), f'backend must be "native" or "paddle", not {backend!r:.40}')
    need(backend != "paddle" or threads is None, "Paddle sets its own threads, so its back end takes none")
    if isinstance(layer, Optimizer):
        need(backend != "paddle" and target is None, "an optimizer's step is native code; leave it eager on a device")
        return convert_optimizer(layer, full_graph=full_graph, threads=threads)
    need(callable(layer), f"to_static takes a paddle.nn.Layer, an optimizer or a function, not {type(layer).__name__}")
    has_forward = isinstance(layer, Layer) or (isinstance(layer, type) and issubclass(layer, Layer))
    function = layer.forward if has_forward else layer  # pyright: ignore[reportAttributeAccessIssue]
    if isinstance(function, StaticFunction):
        function = function.function
    options = BackendOptions(backend, None if target is None else as_target(target), threads, precision)
    static = StaticFunction(function, Options(input_spec, by_paddle_name(ops), full_graph, options))  # pyright: ignore
    if not has_forward:
        return static
    layer.forward = static  # pyright: ignore[reportAttributeAccessIssue]
    return layer


def explain(converted: object) -> Report:
    """Report on what `to_static` returned: how often it was compiled, and which parts stayed Python, and why."""
    _need_paddle("explain")
    from .optimizer import CompiledStep
    from .static import static_functions

    if isinstance(step := getattr(converted, "_apply_optimize", None), CompiledStep):
        return step.report
    reports = [function.report() for function in static_functions(converted)]
    need(reports, f"explain takes what to_static returned, and this {type(converted).__name__} is not converted")
    eager = {part: reason for report in reports for part, reason in report.eager.items()}
    return Report(sum(report.compilations for report in reports), eager)


def _need_paddle(name: str) -> None:
    need(find_spec("paddle"), f"{name} needs Paddle: pip install paddlepaddle")
    import paddle

    version = paddle.__version__  # pyright: ignore[reportPrivateImportUsage]
    is_supported = version.startswith(tuple(f"{each}." for each in PADDLE_VERSIONS))
    need(is_supported, f"{name} supports Paddle {' and '.join(PADDLE_VERSIONS)}, and this is Paddle {version}")
