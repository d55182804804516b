"""The free list against a search of all that is taken."""

import random

from xdsl_paddle.lowering.analysis.placement import FreeList, tightest_gap


def test_the_free_list_takes_the_tightest_gap():
    rng, memory, taken = random.Random(0), FreeList(), []
    for _ in range(2000):
        if taken and rng.random() < 0.45:
            memory.give_back(taken.pop(rng.randrange(len(taken))))
        else:
            size = rng.randrange(1, 2000)
            expected = tightest_gap(sorted(taken), size)
            taken.append(memory.take(size))
            assert taken[-1] == expected
