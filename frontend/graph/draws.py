"""Random numbers are drawn by Paddle, in eager mode's order, and are inputs of the compiled programs.

So a seed gives the masks and the noise that it gives in eager mode, and a check against eager mode can be exact.
"""

# pyright: reportAttributeAccessIssue=false, reportPrivateImportUsage=false, reportArgumentType=false, reportCallIssue=false

import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import groupby
from math import prod
from typing import Any, NamedTuple

import numpy as np
import paddle

from ...dialects.core.streams import is_random
from ...dialects.ir.analysis import Analysis
from ..tensors import as_tensor
from ..workarounds import replacing
from . import twister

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


class PlannedDraw(NamedTuple):
    draw: Draw
    uniform_count: int  # of its numbers, if they are float32 from 0 to 1 by the CPU's generator, or else 0

    @staticmethod
    def of(draw: Draw, numbers: paddle.Tensor) -> "PlannedDraw":
        if isinstance(draw, partial) and draw.func is _OPS["uniform"]:
            low, high, seed = draw.args[2:5]
            is_plain = type(low) is float and type(high) is float and (low, high, seed) == (0, 1, 0)
            if is_plain and numbers.dtype == paddle.float32 and numbers.place.is_cpu_place():
                return PlannedDraw(draw, prod(numbers.shape))
        return PlannedDraw(draw, 0)


def drawn_vectors(planned: Sequence[PlannedDraw], *, natively: bool) -> Iterator[paddle.Tensor]:
    """Make the draws, in order. Uniform ones that follow each other may be one long draw in native code."""
    for is_uniform, group in groupby(planned, lambda each: each.uniform_count > 0):
        draws, counts = zip(*group, strict=True)
        if natively and is_uniform and sum(counts) >= twister.MIN_COUNT and twister.agrees_with_paddle():
            yield from map(as_tensor, np.split(twister.uniform(sum(counts)), np.cumsum(counts[:-1], dtype=int)))
        else:
            yield from (draw().flatten() for draw in draws)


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
