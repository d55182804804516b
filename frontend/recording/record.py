"""Records one call, and gives what a later one needs in order to skip the Python."""

# pyright: reportAttributeAccessIssue=false, reportPrivateImportUsage=false, reportArgumentType=false, reportCallIssue=false

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any

import paddle

from ..graph.nodes import Function, Graph, Unsupported
from . import library  # noqa: F401  It registers the models, and imports all the hooks.
from .calls import call
from .outside import Guard
from .recording import Recording, current, user_line
from .templates import Materials, Template, Templates


@dataclass
class Recorded:
    """The guard gives the graph's input tensors, then its variables, then the objects that templates need."""

    guard: Guard
    number_paths: set[str]  # of the numbers that it guards
    reason: str | None = None  # why calls that pass the guard must run as Python
    graph: Graph = field(default_factory=Graph)
    effects: list[tuple[Function, Template, Template]] = field(default_factory=list)
    result: Template = lambda _: None

    def match(self, function: object, args: tuple[object, ...], kwargs: dict[str, object]) -> list[Any] | str:
        """Return what the guard finds, or the path of a value that has changed."""
        try:
            return self.guard(function, args, kwargs)
        except (AttributeError, LookupError, TypeError, ValueError):  # something that was there is gone
            return "the structure of its arguments"

    def deliver(self, materials: Materials) -> object:
        for function, args, kwargs in self.effects:
            function(*args(materials), **kwargs(materials))
        return self.result(materials)


def record(
    function: Function,
    args: tuple[object, ...],
    kwargs: dict[str, object],
    variable: Collection[str],
    on_stop: Callable[[str, list[object]], None],
) -> tuple[object, Recorded, list[paddle.Tensor]]:
    """Call the function. Return its result, the record, and the tensors that were the graph's inputs."""
    recording = Recording(variable, on_stop)
    outside = recording.outside
    with_gradient = paddle.is_grad_enabled()
    for question in (paddle.is_grad_enabled, paddle.get_default_dtype):
        outside.require(f"{outside.constant(question)}() == {question()!r}", f"{question.__name__}()")
    outside.read("function", function, "self")
    outside.read("args", args, "args")
    outside.read("kwargs", kwargs, "kwargs")
    outside.keys(kwargs)
    given = [outside.element(args, index) for index in range(outside.length(args))]
    named = {name: outside.entry(kwargs, name) for name in kwargs}
    generator = paddle.get_rng_state()
    current.recording = recording
    try:
        try:
            returned = call(function, *given, **named)
        except Exception as error:
            if not recording.is_repeatable():
                raise
            # Either the error comes again with a plain traceback, or the Python does what cannot be followed.
            current.recording = None
            paddle.set_rng_state(generator)
            returned = function(*args, **kwargs)
            recording.stop(f"following it raises {error!r}")
        if paddle.is_grad_enabled() != with_gradient:
            recording.stop("it leaves gradients switched on or off")
        if outside.has_changed_an_array():
            recording.stop("it changes a NumPy array")
        recorded = _finished(recording, returned)
    finally:
        current.recording = None
        outside.settle()
    return returned, recorded, recording.tensors


def _finished(recording: Recording, returned: object) -> Recorded:
    outside = recording.outside
    if recording.reason is None:
        slots = [*recording.input_slots, *recording.variable_slots]
        templates = Templates(recording, slots)
        try:
            effects = [(each, templates.of(args), templates.of(kwargs)) for each, args, kwargs in outside.effects]
            result = templates.of(returned)
        except Unsupported as error:
            recording.reason = f"{user_line()}: {error}"
        else:
            recording.graph.outputs = list(templates.refs)
            return Recorded(
                outside.guard(slots), outside.number_paths, recording.reason, recording.graph, effects, result
            )
    return Recorded(outside.guard([]), outside.number_paths, recording.reason)
