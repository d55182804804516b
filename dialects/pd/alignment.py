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
from .scans import cumsum, logcumsumexp
from .slicing import narrow, pad
from .sources import full

IMPOSSIBLE = -1e30  # in place of log(0), whose differences would be NaN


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
    loss = where(total < IMPOSSIBLE / 2, 0, -total)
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
    running = positions(steps, 0, 2) < times[:, None]
    has_label = positions(places - 1) < lengths
    chosen = expand(where(has_label, from_front_only(label), blank)[:, None, :, None], [batch, steps, places - 1, 1])
    emits = where(running & has_label[:, None], take_along_axis(input, chosen, 3)[..., 0], 0)
    if fastemit_lambda:
        emits = with_slope(emits, 1 + fastemit_lambda)
    emitted = cumsum(pad(emits, [0, 0, 0, 0, 1, 0]), 2)
    blanks = where(running & (positions(places) <= lengths)[:, None], input[..., blank], 0)

    def step(values: Sequence[Tensor]) -> list[Tensor]:
        """Any number of labels, and then the blank that moves on in time."""
        before, so_far, waits, is_running = values
        return [where(is_running, so_far + logcumsumexp(before - so_far, 1) + waits, before)]

    start = where(positions(places) == 0, full([batch, 1], 0, input.dtype), -math.inf)
    (paths,) = emit_scan(step, [start], [move_axis(x, 1, 0) for x in (emitted, blanks, running)])
    return -take_along_axis(paths, lengths, 1).reshape([batch])
