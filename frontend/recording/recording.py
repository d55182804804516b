"""One recorded call: its graph, and what it did to the objects outside."""

# pyright: reportAttributeAccessIssue=false, reportPrivateImportUsage=false, reportArgumentType=false, reportCallIssue=false

import operator
import sys
import threading
from collections.abc import Callable, Collection
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import paddle

from ..graph.nodes import Branch, Function, Graph, Method, Node, Ref, leaves, mapped, size_of
from .outside import CONTAINERS, PLAIN, Outside, Symbolic, SymbolicFloat, SymbolicInt, concrete, contents

MAX_NODES = 20_000  # a longer graph is an unrolled loop, which would take minutes to compile
# Objects that never change, and whose attributes only C code can read.
DESCRIPTIONS = (
    paddle.base.core.Place,
    paddle.CPUPlace,
    type(paddle.finfo("float32")),
    type(paddle.iinfo("int8")),
    np.finfo,
)
_LIBRARIES = (str(Path(__file__).parents[1]), str(Path(paddle.__file__).parent) + "/", "<")
_KEEP_SIZES = frozenset({"getitem", "add", "sub", "mul", "floordiv", "mod", "astype", "cast", "eq", "ne", "lt", "gt"})


class _Current(threading.local):
    recording: "Recording | None" = None


current = _Current()


def user_line() -> str:
    """Return the innermost line that is running and is neither ours nor Paddle's."""
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(_LIBRARIES):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


class Recording:
    """The call really runs, so giving up costs nothing: after `stop` the rest of it is plain Python."""

    def __init__(self, variable: Collection[str], on_stop: Callable[[str, list[object]], None]):
        self.graph = Graph()
        self.outside = Outside(variable, self._variable)
        self.input_slots: list[int] = []
        self.variable_slots: list[int] = []
        self.tensors: list[paddle.Tensor] = []  # the inputs
        self.layers: list[object] = []  # that are being called
        self.reason: str | None = None
        self._on_stop = on_stop
        self._token = object()
        self._indices = count()
        self._refs: dict[int, Ref] = {}  # of each tensor's present value
        self._alive: list[paddle.Tensor] = []
        self._input_refs: dict[int, Ref] = {}
        self._views: dict[int, set[int]] = {}  # the tensors that share each one's memory
        self._stale: set[int] = set()
        self._sizes: dict[Ref, list[object]] = {}

    def stop(self, reason: str) -> None:
        if self.reason is None:
            self.reason = f"{user_line()}: {reason}"
            current.recording = None
            self._on_stop(self.reason, self.layers)

    def is_repeatable(self) -> bool:
        """Whether the call has so far changed nothing but Paddle's generator."""
        has_statistics = any("batch_norm" in node.name for node in self.graph.nodes)
        has_written = self.outside.effects or self.graph.writes or self.outside.has_changed_an_array()
        return not (self.reason or has_written or has_statistics)

    # Numbers

    def is_symbolic(self, value: object) -> bool:
        return isinstance(value, Symbolic) and value.token is self._token

    def _symbolic(self, value: object) -> Any:
        number = SymbolicInt(value) if isinstance(value, int) else SymbolicFloat(value)
        number.ref = Ref(next(self._indices), number=value)
        number.token = self._token
        return number

    def _variable(self, value: object, slot: int) -> object:
        number = self._symbolic(value)
        self.graph.variables.append(number.ref)
        self.variable_slots.append(slot)
        return number

    def pin(self, value: Any) -> Any:
        """Return a number as a plain one, which later calls must then have too."""
        if self.is_symbolic(value):
            self.graph.assumed.add(value.ref)
        return concrete(value)

    def arithmetic(self, function: Function, *operands: Any) -> Any:
        """Compute with numbers. A result that is no number, such as that of `<`, is assumed to hold again."""
        try:
            value = function(*map(concrete, operands))
        except Exception:
            self.inspect(operands)
            raise
        if not any(map(self.is_symbolic, operands)):
            return value
        if type(value) in (int, float, np.float64):
            result = self._symbolic(value)
            ref = result.ref
        else:
            result = value
            ref = Ref(next(self._indices), number=value)
            self.graph.assumed.add(ref)
        if isinstance(value, tuple):
            self.inspect(operands)
        else:
            self.graph.nodes.append(Node(function, mapped(self._operand, operands), {}, [ref]))
        return result

    def shape(self, x: paddle.Tensor) -> list[int]:
        ref = self.ref(x)
        if ref.is_weight:
            return x.shape
        if ref not in self._sizes:
            self._sizes[ref] = sizes = [self._symbolic(size) for size in x.shape]
            self.graph.nodes += [Node(size_of, (ref, axis), {}, [size.ref]) for axis, size in enumerate(sizes)]
        shape = x.shape
        list.__setitem__(shape, slice(None), self._sizes[ref])
        return shape

    def inspect(self, value: Any) -> None:
        """Note that code which we cannot follow is about to read all of a value."""
        if isinstance(value, Symbolic):
            self.pin(value)
        elif isinstance(value, CONTAINERS) and not _has_python_methods(type(value)):
            self.outside.whole(value)
            items = contents(value)
            for item in items.values() if isinstance(items, dict) else items:
                self.inspect(item)
        elif isinstance(value, slice):
            self.inspect(self.slice_parts(value))
        elif type(value) is np.ndarray and value.dtype != object:
            self.outside.array(value)
        elif isinstance(value, paddle.Tensor):
            self.stop("it reads the value of a tensor")
        elif isinstance(value, DESCRIPTIONS) or (callable(value) and type(value).__module__ == "builtins"):
            self.outside.same(value)
        elif not isinstance(value, PLAIN):
            self.stop(f"it gives a {type(value).__name__} to code that cannot be followed")

    def slice_parts(self, value: slice) -> tuple[object, ...]:
        if value in self.outside:
            self.outside.require(f"{self.outside.name(value)} == {self.outside.constant(value)}", "a slice")
        return value.start, value.stop, value.step

    # Tensors

    def ref(self, x: paddle.Tensor) -> Ref:
        if id(x) in self._stale:
            self.stop("it uses a tensor that was changed through a view")
        if id(x) not in self._refs:
            self._add_input(x)
        return self._refs[id(x)]

    def is_input(self, x: paddle.Tensor) -> bool:
        return x in self.outside

    def _new_ref(self, x: paddle.Tensor) -> Ref:
        needs_gradient = not x.stop_gradient and (x.is_floating_point() or x.is_complex())
        ref = Ref(next(self._indices), x.dtype, tuple(x.shape), needs_gradient=needs_gradient)
        self._refs[id(x)] = ref
        self._alive.append(x)
        return ref

    def _add_input(self, x: paddle.Tensor) -> None:
        ref = self._new_ref(x)
        if x not in self.outside:
            return self.stop("it uses a tensor of unknown origin")
        name = self.outside.name(x)
        path = self.outside.path(x)
        if not (x._is_initialized() or 0 in x.shape) or not x.is_dense():
            self.outside.same(x)
            return self.stop(f"{path} is not a dense tensor")
        ref.is_weight = isinstance(x, paddle.base.framework.EagerParamBase) or "._buffers." in path
        sizes = f"{name}.shape == {list(x.shape)}" if ref.is_weight else f"{name}.ndim == {x.ndim}"
        dtype = self.outside.constant(x.dtype)
        self.outside.require(f"{name}.stop_gradient is {x.stop_gradient} and {name}.dtype == {dtype} and {sizes}", path)
        ref.views_input = True
        self.graph.inputs.append(ref)
        self.input_slots.append(self.outside.slot(x))
        self.tensors.append(x)
        self._input_refs[id(x)] = ref

    def _operand(self, leaf: Any) -> object:
        if isinstance(leaf, paddle.Tensor):
            return self.ref(leaf)
        if self.is_symbolic(leaf):
            return leaf.ref
        self.inspect(leaf)
        if isinstance(leaf, np.ndarray):
            return leaf.copy()
        return concrete(leaf)

    def _read_all(self, tree: Any) -> None:
        if isinstance(tree, slice):
            self.slice_parts(tree)
        elif isinstance(tree, list | tuple | dict):
            self.outside.whole(tree)
            for item in tree.values() if isinstance(tree, dict) else tree:
                self._read_all(item)

    def node(self, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Node:
        self._read_all((args, kwargs))
        node = Node(function, *mapped(self._operand, (args, kwargs)), with_gradient=paddle.is_grad_enabled())
        node.line = user_line()
        node.layers = tuple(self.layers)
        if len(self.graph.nodes) > MAX_NODES:
            self.stop(f"it makes over {MAX_NODES} calls to Paddle")
        return node

    def op(self, function: Function, *args: Any, **kwargs: Any) -> Any:
        """Call one of Paddle's functions, and add it to the graph."""
        node = self.node(function, args, kwargs)
        tensors = [leaf for leaf in leaves((args, kwargs)) if isinstance(leaf, paddle.Tensor)]
        if self.reason:
            return function(*args, **kwargs)
        versions = [x.inplace_version for x in tensors]
        plain_args, plain_kwargs = mapped(concrete, (args, kwargs))
        try:
            returned = function(*plain_args, **plain_kwargs)
        except Exception:
            self.stop(f"{node.name} raises an error")
            raise
        changed = [x for x, version in zip(tensors, versions, strict=True) if x.inplace_version != version]
        is_named_so = node.name.endswith("_") and not node.name.endswith("__")
        if getattr(function, "__module__", "") == "_operator":
            is_named_so = function is operator.setitem
        if kwargs.get("out") is not None or any(not args or x is not args[0] for x in changed):
            self.stop(f"{node.name} writes to an argument other than its first")
        elif (changed or is_named_so) and args and isinstance(args[0], paddle.Tensor):
            node.in_place = True
            self.overwrite(args[0], node)
        elif any(returned is x for x in tensors):
            node.echo = self.ref(returned)
            self.graph.nodes.append(node)
        else:
            self._define(node, returned, tensors)
        return returned

    def _define(self, node: Node, returned: object, operands: list[paddle.Tensor]) -> None:
        results = leaves(returned)
        if not any(isinstance(x, paddle.Tensor) for x in results):
            return self.stop(f"it calls {node.name}, which does not give a tensor")
        from_sizes = node.function is paddle.shape or (
            node.name in _KEEP_SIZES and all(ref.from_sizes for ref in node.operands)
        )
        for x in results:
            if not isinstance(x, paddle.Tensor) and x is not None:
                return self.stop(f"{node.name} gives a {type(x).__name__}")
            if x is None or id(x) in self._refs or not (x._is_initialized() or 0 in x.shape):
                node.results.append(None)
                continue
            if not x.is_dense() or (x.is_leaf and not x.stop_gradient and x.is_floating_point() and not operands):
                return self.stop(f"{node.name} makes a sparse tensor, or a new leaf of the gradient graph")
            node.results.append(ref := self._new_ref(x))
            ref.from_sizes = from_sizes
            for base in operands:
                if x._is_shared_buffer_with(base):
                    self._views[id(x)] = family = self._views.setdefault(id(base), {id(base)})
                    family.add(id(x))
                    ref.views_input = all(each.views_input for each in node.operands if each.is_tensor)
        self.graph.nodes.append(node)

    def overwrite(self, x: paddle.Tensor, node: Node) -> None:
        """Note that `node` has given `x` a new value, in place."""
        others = self._views.get(id(x), set()) - {id(x)}
        if not others.isdisjoint(self._input_refs):
            return self.stop("it writes to an argument or a weight through a view")
        self._stale |= others
        old = self.ref(x)
        node.results = [new := self._new_ref(x)]
        self.graph.nodes.append(node)
        if new.needs_gradient and (id(x) in self._input_refs or not node.with_gradient):
            self.stop("it writes in place to a tensor that has a gradient")
        elif id(x) in self._input_refs:
            new.is_weight = old.is_weight
            self.graph.writes[self._input_refs[id(x)]] = new
            if new.shape != old.shape:
                self.stop("it reshapes an argument or a weight in place")

    def detach_in_place(self, x: paddle.Tensor) -> None:
        """Follow `x.stop_gradient = True`."""
        node = self.node(Method("detach"), (x,), {})
        x.stop_gradient = True
        node.results = [self._new_ref(x)]
        self.graph.nodes.append(node)

    def branch(self, read: Function, x: paddle.Tensor) -> Any:
        """Read a tensor, on the assumption that later calls find the same value. Each one checks that."""
        ref = self.ref(x)
        value = read(x)
        self.graph.branches.append(Branch(ref, read, mapped(concrete, value)))
        return value


def _has_python_methods(kind: type) -> bool:
    """Whether C code that reads such a container may come back into Python."""
    names = ("__iter__", "__getitem__", "__len__", "__eq__", "__contains__")
    return any(hasattr(getattr(kind, name, None), "__code__") for name in names)
