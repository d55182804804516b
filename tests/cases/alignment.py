import itertools

import numpy as np
from case import Case, Input, given, integer, real
from scipy.special import logsumexp, softmax


def lengths(*, up_to, least):
    return Input(("n",), lambda rng, shape, sizes: rng.integers(least, sizes.get(up_to, up_to) + 1, shape), "int32")


def ctc_by_counting(logits, labels, times, counts):
    """Adds up every path that collapses to the label."""
    losses = []
    for chances, label, time, count in zip(softmax(logits, 2).swapaxes(0, 1), labels, times, counts, strict=True):
        paths = itertools.product(range(3), repeat=time)
        spelling = [p for p in paths if [symbol for symbol, _ in itertools.groupby(p) if symbol] == list(label[:count])]
        total = sum(chances[range(time), path].prod() for path in spelling)
        losses.append([-np.log(total) if spelling else 0])
    return np.array(losses)


def transducer_by_recursion(scores, labels, times, counts):
    def rest(n, time, place):
        if time == times[n]:
            return 0 if place == counts[n] else -np.inf
        ways = [scores[n, time, place, 0] + rest(n, time + 1, place)]
        if place < counts[n]:
            ways.append(scores[n, time, place, labels[n, place]] + rest(n, time, place + 1))
        return logsumexp(ways)

    return -np.array([rest(n, 0, 0) for n in range(len(scores))])


CASES = [
    Case(
        "warpctc",
        *(real("t", "n", 3), integer("n", 2, low=1, high=3), lengths(up_to="t", least=1), lengths(up_to=2, least=0)),
        at_least={"t": 1},
        numpy=ctc_by_counting,
    ),
    Case("warpctc", real(2, 2, 3), given([[1, 1], [1, 2]]), given([2, 2]), given([2, 2]), numpy=ctc_by_counting),
    Case(
        "warprnnt",
        *(real("n", "t", 3, 4), integer("n", 2, low=1, high=4), lengths(up_to="t", least=1), lengths(up_to=2, least=0)),
        at_least={"t": 1},
        numpy=transducer_by_recursion,
    ),
]
