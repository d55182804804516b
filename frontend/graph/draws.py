"""Random numbers are drawn by Paddle, in eager mode's order, and are inputs of the compiled programs.

So a seed gives the masks and the noise that it gives in eager mode, and a check against eager mode can be exact.
"""

# pyright: reportAttributeAccessIssue=false, reportPrivateImportUsage=false, reportArgumentType=false, reportCallIssue=false

import threading
from collections.abc import Callable, Generator
from contextlib import contextmanager
from functools import partial
from typing import Any

import paddle

from ...dialects.core.streams import is_random
from ...dialects.ir.analysis import Analysis
from ..workarounds import replacing

_SHAPE_AT = {"uniform": 0, "gaussian": 0, "randint": 2}  # among each op's arguments
_OPS = {name: getattr(paddle._C_ops, name) for name in (*_SHAPE_AT, "randperm", "dropout")}
Draw = Callable[[], paddle.Tensor]


@contextmanager
def drawing_from(source: Callable[[Draw], Any]) -> Generator[None]:
    """Give each of Paddle's random ops to `source`, which returns the numbers as a vector."""
    thread = threading.get_ident()

    def op(name: str, *args: Any, **kwargs: Any) -> Any:
        if threading.get_ident() != thread:
            return _OPS[name](*args, **kwargs)
        if name == "dropout":
            return _dropout(*args)
        numbers = source(partial(_OPS[name], *args, **kwargs))
        if name == "randperm":
            return paddle.reshape(numbers, [args[0]])
        return paddle.reshape(numbers, args[_SHAPE_AT[name]])

    with replacing(paddle._C_ops, {name: partial(op, name) for name in _OPS}):
        yield


def draws_numbers(analysis: Analysis) -> str | None:
    """Return the name of an op in a program that draws random numbers of its own, if there is one."""
    for call, _ in analysis.steps:
        is_idle = call.args.get("is_test") or call.args.get("dropout_prob") == 0
        if is_random(call) and not is_idle:
            return call.op.name
    return None


def _dropout(x: Any, seeds: object, p: Any, is_test: bool, mode: str, seed: int, is_seeded: bool) -> Any:
    """Paddle's kernel draws one float32 for each element, and drops those whose number is below `p`."""
    if is_test or is_seeded or not isinstance(p, float) or not 0 < p < 1:
        return _OPS["dropout"](x, seeds, p, is_test, mode, seed, is_seeded)
    shape = paddle.shape(x) if -1 in x.shape else x.shape
    is_kept = paddle.uniform(shape, "float32", 0.0, 1.0) >= p
    if mode == "upscale_in_train":
        x = x / (1 - p)
    return paddle.where(is_kept, x, paddle.zeros_like(x))
