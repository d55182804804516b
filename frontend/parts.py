"""A part is a function or a layer that is compiled as one, or else runs as Python while its sublayers are tried."""

# pyright: reportAttributeAccessIssue=false, reportPrivateImportUsage=false, reportArgumentType=false, reportCallIssue=false

import threading
import warnings
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any
from weakref import WeakKeyDictionary

import paddle
from paddle.nn import Layer

from ..api.progress import progress_bar
from ..api.transforms import no_garbage_collection
from ..dialects.errors import Error
from ..formats.paddle.read.supplied import Supplied
from .graph.backends import BackendOptions
from .graph.executable import Disagreement, Executable
from .graph.nodes import Function, Graph, Mismatch, Ref, Unsupported
from .graph.tracing import Dims, segments_of
from .recording.calls import MODELS
from .recording.library import LAYER_CALL
from .recording.record import Recorded, record
from .recording.recording import current, user_line
from .recording.templates import Materials

MAX_RECORDINGS = 16
MAX_COMPILATIONS = 8
MAX_SAME_STOPS = 3
MAX_SAME_CAUSES = 3  # of compilations
_SIZE_OR_TEST = "a size, or the outcome of a test,"


class CompilerWarning(UserWarning):
    """A compiled part disagreed with eager mode, which is a fault of ours or of Paddle's."""


@dataclass
class Compiled:
    """What is known of the graphs with one key."""

    executables: list[Executable] = field(default_factory=list)
    reason: str | None = None  # why no more are made


class Part:
    def __init__(self, name: str):
        self.name = name
        self.cache: list[tuple[Recorded, Compiled]] = []
        self.variable: set[str] = set()  # the paths of the numbers that have been seen to change
        self.causes = Counter[str]()  # how many compilations a change at each path has led to
        self.recordings = 0
        self.compilations = 0
        self.reason: str | None = None  # why it last ran as Python
        self.is_closed = False  # to new recordings


class Converter:
    """Holds the parts of one converted function, and decides how each call runs."""

    def __init__(self, name: str, supplied: Supplied, backend: BackendOptions, full_graph: bool):
        self.root = Part(name)
        self.sublayers: WeakKeyDictionary[Layer, Part] = WeakKeyDictionary()
        self.names: dict[int, str] = {}  # of sublayers, by their ids
        self.given_dims: dict[int, Dims] = {}  # of this call's tensors, by their ids
        self.compilations = 0
        self._supplied = supplied
        self._backend = backend
        self._full_graph = full_graph
        self._compiled: dict[Hashable, Compiled] = {}

    def part_of(self, layer: Layer) -> Part:
        if layer not in self.sublayers:
            self.sublayers[layer] = Part(self.names.get(id(layer), type(layer).__name__))
        return self.sublayers[layer]

    def call(self, part: Part, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> object:
        changed = _SIZE_OR_TEST
        for place, (recorded, compiled) in enumerate(part.cache):
            found = recorded.match(function, args, kwargs)
            if isinstance(found, str):
                if not place:
                    changed = found
                continue
            if recorded.reason:
                return self._as_python(part, recorded.reason, function, args, kwargs)
            count = len(recorded.graph.inputs)
            for executable in compiled.executables:
                try:
                    values = executable(found[:count], found[count : count + len(recorded.graph.variables)])
                except Mismatch:
                    continue
                if place:
                    part.cache.insert(0, part.cache.pop(place))
                outputs = zip(recorded.graph.outputs, executable.graph.outputs, strict=True)
                return recorded.deliver(Materials(found, {own: values[ref] for own, ref in outputs}))
            if compiled.reason:
                return self._as_python(part, compiled.reason, function, args, kwargs)
        is_restless = changed != _SIZE_OR_TEST and part.causes[changed] >= MAX_SAME_CAUSES
        if is_restless or part.recordings >= MAX_RECORDINGS or part.compilations >= MAX_COMPILATIONS:
            if not part.is_closed:
                part.is_closed = True
                part.reason = f"{user_line()}: {changed} keeps changing"
        elif part.cache and changed in part.cache[0][0].number_paths:
            part.variable.add(changed)
        if part.is_closed:
            return self._as_python(part, part.reason or "", function, args, kwargs)
        before = part.compilations
        returned = self._record(part, function, args, kwargs)
        part.causes[changed] += part.compilations - before
        return returned

    def stays_python(self, part: Part, reason: str) -> None:
        if self._full_graph:
            raise Error(f"to_static cannot compile all of {self.root.name}: {reason}")
        part.reason = reason

    def _as_python(self, part: Part, reason: str, function: Function, args: Any, kwargs: Any) -> object:
        self.stays_python(part, reason)
        with _Sublayers(self):
            return function(*args, **kwargs)

    def _close(self, layers: Sequence[Any], reason: str) -> None:
        """These layers were being called where the recording ended, so theirs would end there too."""
        for layer in layers:
            if (part := self.part_of(layer)) not in _running.parts:
                part.is_closed = True
                part.reason = reason

    def _record(self, part: Part, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> object:
        def on_stop(reason: str, layers: list[object]) -> None:
            self.stays_python(part, reason)
            self._close(layers, reason)

        part.recordings += 1
        _running.parts.append(part)
        try:
            with _Sublayers(self):
                returned, recorded, tensors = record(function, args, kwargs, part.variable, on_stop)
            compiled = Compiled()
            if not recorded.reason:
                compiled = self._compiled.setdefault(recorded.graph.key(), compiled)
                if not compiled.reason:
                    self._add_executable(part, compiled, recorded.graph, tensors)
        except BaseException:
            part.recordings -= 1
            raise
        finally:
            _running.parts.pop()
        part.cache.insert(0, (recorded, compiled))
        if recorded.reason and sum(each.reason == recorded.reason for each, _ in part.cache) >= MAX_SAME_STOPS:
            part.is_closed = True
        if reason := recorded.reason or compiled.reason:
            self.stays_python(part, reason)
        return returned

    def _add_executable(self, part: Part, compiled: Compiled, graph: Graph, tensors: list[paddle.Tensor]) -> None:
        """Compile a graph, unless one with its key serves. Sizes are dynamic if that agrees with eager mode."""
        variables = [ref.number for ref in graph.variables]
        for executable in compiled.executables:
            try:
                return executable.check(tensors, variables, with_gradients=False)
            except (Mismatch, Disagreement):
                continue
        fixed: dict[Ref, Dims] = {ref: list(ref.shape) for ref in graph.inputs}
        given = zip(graph.inputs, tensors, strict=True)
        dynamic = {ref: self.given_dims.get(id(x), [None] * x.ndim) for ref, x in given}
        failure = None
        with progress_bar(f"compiling {part.name}", None, "program") as bar, no_garbage_collection():
            for dims in (dynamic, fixed):
                try:
                    segments = segments_of(graph, dims, self._supplied, as_recorded=not compiled.executables)
                    executable = Executable(graph, segments, replace(self._backend, on_compiling=bar.update))
                    executable.check(tensors, variables, with_gradients=True)
                except Exception as error:  # whatever went wrong, eager mode has given the answer
                    failure = error
                    continue
                compiled.executables.append(executable)
                if segments:
                    part.compilations += 1
                    self.compilations += 1
                return None
        compiled.reason = self._explained(part, failure)

    def _explained(self, part: Part, failure: Exception | None) -> str:
        if isinstance(failure, Unsupported) and failure.node:
            self._close(failure.node.layers, str(failure))
            return str(failure)
        if isinstance(failure, Mismatch):
            return f"{user_line()}: its calls to Paddle cannot be repeated: {failure.__cause__!r:.200}"
        if isinstance(failure, Disagreement):
            message = f"{part.name} runs in eager mode, since its compiled form disagrees with that: {failure}"
            warnings.warn(message, CompilerWarning, stacklevel=2)
            return f"{user_line()}: its compiled form disagrees with eager mode: {failure}"
        return f"{user_line()}: {failure}"


class _Running(threading.local):
    def __init__(self) -> None:
        self.converter: Converter | None = None  # whose Python is running
        self.parts: list[Part] = []  # that are being recorded


_running = _Running()


def _call_sublayer(layer: Layer, /, *args: Any, **kwargs: Any) -> object:
    converter = _running.converter
    if converter is None or current.recording or not paddle.in_dynamic_mode() or not can_compile_here():
        return LAYER_CALL(layer, *args, **kwargs)
    if id(layer) not in converter.names and layer not in converter.sublayers and not layer.parameters():
        return LAYER_CALL(layer, *args, **kwargs)  # it may have been made for this one call
    return converter.call(converter.part_of(layer), LAYER_CALL, (layer, *args), kwargs)


MODELS[_call_sublayer] = MODELS[LAYER_CALL]


def can_compile_here() -> bool:
    """Under `auto_cast` Paddle picks a dtype for each op, and only eager mode knows which."""
    return paddle.base.core._get_amp_attrs()._amp_level == paddle.base.core.AmpLevel.O0


class _Sublayers:
    """Within it, a call of a layer on this thread goes to the converter. The layers themselves are not touched."""

    _lock = threading.Lock()
    _depth = 0

    def __init__(self, converter: Converter):
        self._converter = converter

    def __enter__(self) -> None:
        self._before = _running.converter
        _running.converter = self._converter
        with self._lock:
            _Sublayers._depth += 1
            if _Sublayers._depth == 1:
                Layer.__call__ = _call_sublayer

    def __exit__(self, *_: object) -> None:
        _running.converter = self._before
        with self._lock:
            _Sublayers._depth -= 1
            if not _Sublayers._depth:
                Layer.__call__ = LAYER_CALL
