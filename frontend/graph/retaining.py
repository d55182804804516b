"""Lets `backward(retain_graph=True)` pass through our nodes again.

Paddle's node for a `PyLayer` drops its context after one pass, whatever `retain_graph` says, and the process crashes if
a second pass comes. So the context is put back after a pass that retains the graph. Its place in the node is found by
looking for its address, so nothing here depends on the node's layout.
"""

# pyright: reportAttributeAccessIssue=false, reportPrivateImportUsage=false, reportArgumentType=false, reportCallIssue=false

import ctypes
import sys
import threading
from functools import cache
from typing import Any

import paddle
from paddle.autograd import PyLayer

_WORD = ctypes.sizeof(ctypes.c_void_p)
_MAX_WORDS = 1024  # the node is smaller


class _Passes(threading.local):
    def __init__(self) -> None:
        self.retained: list[list[tuple[int, object]] | None] = []  # for each pass that is running
        self.wanted: list[set[int] | None] = []  # likewise, the addresses of the tensors that `paddle.grad` asks about


_passes = _Passes()


class _Probe(PyLayer):
    @staticmethod
    def forward(ctx: Any, x: paddle.Tensor, keep: Any) -> paddle.Tensor:  # pyright: ignore
        keep(ctx)
        return x + 1


@cache
def _offset() -> int:
    x = paddle.zeros([])
    x.stop_gradient = False
    contexts: list[object] = []
    with paddle.enable_grad():
        y = _Probe.apply(x, contexts.append)
    node = node_of(y)
    words = (ctypes.c_void_p.from_address(node + index * _WORD).value for index in range(_MAX_WORDS))
    return _WORD * next(index for index, word in enumerate(words) if word == id(contexts[0]))


@cache
def _references_leaked() -> int:
    """How many references too many each reading of `grad_fn` takes. Paddle 3.3 takes one."""
    x = paddle.zeros([])
    x.stop_gradient = False
    with paddle.enable_grad():
        y = x + 1
    node = y.grad_fn
    before = sys.getrefcount(node)
    assert y.grad_fn is node
    return sys.getrefcount(node) - before


def grad_fn_of(x: paddle.Tensor) -> Any:
    """`x.grad_fn`, which by itself would keep that node alive for ever, with all that it and earlier nodes saved."""
    node = x.grad_fn
    if node is not None:
        for _ in range(_references_leaked()):
            ctypes.pythonapi.Py_DecRef(ctypes.py_object(node))
    return node


def node_of(result: paddle.Tensor) -> int:
    return grad_fn_of(result).node_ptr()


def note_passing(node: int, context: object) -> None:
    if _passes.retained and (retained := _passes.retained[-1]) is not None:
        retained.append((node, context))


def _restore_contexts() -> None:
    """Put back what the innermost running pass has dropped so far, if it retains the graph."""
    if not _passes.retained:
        return
    for node, context in _passes.retained[-1] or ():
        field = ctypes.c_void_p.from_address(node + _offset())
        if field.value is None:
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(context))
            field.value = id(context)


def may_be_wanted(x: paddle.Tensor) -> bool:
    """Whether the pass that is running may need this tensor's gradient. A `PyLayer` is not told."""
    return not x.is_leaf or not _passes.wanted or _passes.wanted[-1] is None or x.data_ptr() in _passes.wanted[-1]


@cache
def install() -> None:
    """Wrap the functions behind `backward` and `paddle.grad`, which alone are told what the caller asked for."""
    engine = paddle.base.core.eager
    run_backward = engine.run_backward
    run_partial_grad = engine.run_partial_grad

    def retaining(tensors: object, cotangents: object, retain_graph: bool, *rest: object) -> None:
        _restore_contexts()  # a hook may start this pass within another, over the same nodes
        _passes.retained.append([] if retain_graph else None)
        _passes.wanted.append(None)
        try:
            run_backward(tensors, cotangents, retain_graph, *rest)
        finally:  # `tensors` keeps each node alive
            _passes.wanted.pop()
            _restore_contexts()
            _passes.retained.pop()

    def noting_inputs(outputs: object, inputs: list[paddle.Tensor], *rest: object) -> object:
        _restore_contexts()
        _passes.retained.append(None)  # within a pass that retains, these nodes may be gone by the end of that
        _passes.wanted.append({x.data_ptr() for x in inputs})
        try:
            return run_partial_grad(outputs, inputs, *rest)
        finally:
            _passes.retained.pop()
            _passes.wanted.pop()

    engine.run_backward = retaining
    engine.run_partial_grad = noting_inputs
