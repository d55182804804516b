"""Losses that sum over every alignment of a sequence with its labels, each as a scan in logarithms."""

import math
from collections.abc import Sequence

from ..core.dtypes import INT64
from ..core.op import op
from ..core.params import Indices
from ..core.tensor import Tensor
from .arithmetic import maximum
from .casts import with_slope
from .constraints import require_equal, require_rank, require_shape
from .control import emit_scan
from .indexing import from_front_only, take_along_axis
from .logic import where
from .movement import expand, move_axis, stack
from .normalization import log_softmax
from .ranges import positions
from .reduction import logsumexp
from .slicing import narrow, pad
from .sources import full

IMPOSSIBLE = -math.inf  # the logarithm of a probability of 0


@op
def warpctc(
    logits: Tensor,
    label: Indices,
    logits_length: Indices,
    labels_length: Indices,
    blank: int = 0,
    norm_by_times: bool = False,
) -> Tensor:
    """The CTC loss of `logits`, which is `[steps, batch, classes]`, as `[batch, 1]`. It applies the softmax itself.

    A label that is too long for its sequence has the loss 0. `norm_by_times` divides only the gradient by the length.
    """
    require_rank(logits, 3)
    require_rank(label, 2)
    steps = logits.shape[0]
    batch = require_equal(logits.shape[1], label.shape[0])
    longest = label.shape[1]
    times, lengths = (each.astype(INT64).reshape([batch, 1]) for each in (logits_length, labels_length))
    # A path runs through the labels, with a blank before, between and after them.
    labels = where(positions(longest) < lengths, from_front_only(label), blank)
    states = 2 * longest + 1
    pairs = stack([labels, full(labels.shape, blank, INT64)], -1)
    symbols = pad(pairs.reshape([batch, 2 * longest]), [0, 0, 1, 0], blank)

    def shifted(x: Tensor, by: int, filler: float) -> Tensor:
        return narrow(pad(x, [0, 0, by, 0], filler), 1, 0, states)

    may_skip = (symbols != blank) & (symbols != shifted(symbols, 2, blank))
    running = positions(steps, 0, 3) < times
    scores = take_along_axis(log_softmax(where(running, logits, 0)), expand(symbols, [steps, batch, states]), 2)

    def step(values: Sequence[Tensor]) -> list[Tensor]:
        before, score, is_running = values
        ways = [before, shifted(before, 1, IMPOSSIBLE), where(may_skip, shifted(before, 2, IMPOSSIBLE), IMPOSSIBLE)]
        return [where(is_running, logsumexp(stack(ways), 0) + score, before)]

    start = where(positions(states) == 0, full([batch, 1], 0, logits.dtype), IMPOSSIBLE)
    (paths,) = emit_scan(step, [start], [scores, running])
    is_end = (positions(states) <= 2 * lengths) & (positions(states) >= 2 * lengths - 1)
    total = logsumexp(where(is_end, paths, IMPOSSIBLE), 1, keepdim=True)
    repeats = ((symbols != blank) & ~may_skip).sum(1, keepdim=True)  # each needs a step for the blank before it
    loss = where(lengths + repeats > times, 0, -total)
    if not norm_by_times:
        return loss
    return with_slope(loss, 1 / maximum(times, 1).astype(loss.dtype))


@op
def warprnnt(
    input: Tensor,
    label: Indices,
    input_lengths: Indices,
    label_lengths: Indices,
    blank: int = 0,
    fastemit_lambda: float = 0.0,
) -> Tensor:
    """The transducer loss of log-probabilities `[batch, steps, labels + 1, classes]`.

    As in Paddle, `fastemit_lambda` scales only the gradient of the labels' scores by `1 + lambda`.
    """
    require_rank(input, 4)
    batch, steps, places, _ = input.shape
    require_shape(label, [batch, places - 1])
    times, lengths = (each.astype(INT64).reshape([batch, 1]) for each in (input_lengths, label_lengths))
    has_label = positions(places - 1) < lengths
    chosen = expand(where(has_label, from_front_only(label), blank)[:, None, :, None], [batch, steps, places - 1, 1])
    emits = where(has_label[:, None], take_along_axis(input, chosen, 3)[..., 0], IMPOSSIBLE)
    if fastemit_lambda:
        emits = with_slope(emits, 1 + fastemit_lambda)
    emits = pad(emits, [0, 0, 0, 0, 0, 1], IMPOSSIBLE)
    blanks = where((positions(places) <= lengths)[:, None], input[..., blank], IMPOSSIBLE)

    # A blank moves on by a step and a label by a place, so after `moves` moves, a path at `place` is at this step.
    moves = positions(steps + places - 1, 0, 3)
    time = moves - positions(places)
    time = where((time >= 0) & (time < times), time, steps)

    def by_move(scores: Tensor) -> Tensor:
        padded = pad(scores, [0, 0, 0, 1, 0, 0], IMPOSSIBLE)
        return take_along_axis(move_axis(padded, 1, 0), time, 0)

    def move(values: Sequence[Tensor]) -> list[Tensor]:
        before, emit, wait, is_running = values
        emitted = narrow(pad(before + emit, [0, 0, 1, 0], IMPOSSIBLE), 1, 0, places)
        return [where(is_running, logsumexp(stack([emitted, before + wait]), 0), before)]

    start = where(positions(places) == 0, full([batch, 1], 0, input.dtype), IMPOSSIBLE)
    (paths,) = emit_scan(move, [start], [by_move(emits), by_move(blanks), moves < times + lengths])
    return -take_along_axis(paths, lengths, 1).reshape([batch])
