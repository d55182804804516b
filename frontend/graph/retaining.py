"""Lets `backward(retain_graph=True)` pass through our nodes again.

Paddle's node for a `PyLayer` drops its context after one pass, whatever `retain_graph` says, and the process crashes if
a second pass comes. So the context is put back after a pass that retains the graph. Its place in the node is found by
looking for its address, so nothing here depends on the node's layout.
"""

# pyright: reportAttributeAccessIssue=false, reportPrivateImportUsage=false, reportArgumentType=false, reportCallIssue=false

import ctypes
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


def node_of(result: paddle.Tensor) -> int:
    return result.grad_fn.node_ptr()


def note_passing(node: int, context: object) -> None:
    if _passes.retained and (retained := _passes.retained[-1]) is not None:
        retained.append((node, context))


@cache
def install() -> None:
    """Wrap the function behind `backward`, which alone is told of `retain_graph`."""
    engine = paddle.base.core.eager
    run_backward = engine.run_backward

    def retaining(tensors: object, cotangents: object, retain_graph: bool, *rest: object) -> None:
        _passes.retained.append([] if retain_graph else None)
        try:
            run_backward(tensors, cotangents, retain_graph, *rest)
        finally:  # `tensors` keeps each node alive
            for node, context in _passes.retained.pop() or ():
                field = ctypes.c_void_p.from_address(node + _offset())
                if field.value is None:
                    ctypes.pythonapi.Py_IncRef(ctypes.py_object(context))
                    field.value = id(context)

    engine.run_backward = retaining
