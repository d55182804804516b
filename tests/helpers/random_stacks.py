"""Seeded stacks of transformations, each held against what the program under it gives."""

import numpy as np
from compare import assert_close, listed
from random_control import RandomControl
from random_programs import WIDE_STEPS, RandomProgram

import xdsl_paddle as pdx

STEP = 1e-6


class Subject:
    """A program, with some valid lists of inputs for it."""

    def __init__(self, program, runs, rng):
        self.program, self.runs, self.rng = program, runs, rng

    def results(self, inputs):
        return listed(self.program(*inputs))

    def random_like(self, arrays):
        return [self.rng.uniform(-1, 1, x.shape) for x in arrays]

    def assert_same(self, function):
        for inputs in self.runs:
            assert_close(function(*inputs), self.results(inputs), 1e-8, 1e-8, least_scale=1)

    def slope(self, inputs, tangents):
        """Of each result, by central differences. None near a kink."""
        moved = [[x + sign * STEP * t for x, t in zip(inputs, tangents, strict=True)] for sign in (1, 0, -1)]
        try:
            triples = list(zip(*map(self.results, moved), strict=True))
        except pdx.Error:  # a mask now selects another count
            return None
        if not all(_is_straight(*triple) for triple in triples):
            return None
        return [(ahead - behind) / (2 * STEP) for ahead, _, behind in triples]


def _is_straight(ahead, here, behind):
    is_comparable = ahead.shape == here.shape == behind.shape and np.isfinite(here).all()
    return is_comparable and np.allclose(ahead + behind, 2 * here, 1e-10, 1e-10)


def vjp(subject):
    gradient = pdx.vjp(subject.program)
    runs = []
    for inputs in subject.runs:
        cotangents, tangents = subject.random_like(subject.results(inputs)), subject.random_like(inputs)
        runs.append([*inputs, *cotangents])
        gradients = listed(gradient(*runs[-1]))[len(cotangents) :]
        if (slopes := subject.slope(inputs, tangents)) is not None:
            assert_close(_inner(gradients, tangents), _inner(slopes, cotangents), 1e-4, 1e-4)
    return Subject(gradient, runs, subject.rng)


def _inner(first, second):
    return sum((a * b).sum() for a, b in zip(first, second, strict=True))


def jvp(subject):
    pushed = pdx.jvp(subject.program)
    runs = []
    for inputs in subject.runs:
        tangents = subject.random_like(inputs)
        runs.append([*inputs, *tangents])
        if (slopes := subject.slope(inputs, tangents)) is not None:
            assert_close(listed(pushed(*runs[-1]))[len(slopes) :], slopes, 1e-4, 1e-4, least_scale=1)
    return Subject(pushed, runs, subject.rng)


def vmap(subject):
    """Over some of the inputs. The two examples are so close that they agree in the sizes that depend on data."""
    names = subject.program.input_names
    over = [name for name in names if subject.rng.random() < 0.5] or names
    batched = pdx.vmap(subject.program, over)
    runs = []
    for inputs in subject.runs:
        others = [x * (1 + 1e-5) if name in over else x for name, x in zip(names, inputs, strict=True)]
        pairs = zip(names, inputs, others, strict=True)
        runs.append([np.stack([x, other]) if name in over else x for name, x, other in pairs])
        expected = list(map(np.stack, zip(subject.results(inputs), subject.results(others), strict=True)))
        assert_close(batched(*runs[-1]), expected, 1e-8, 1e-8, least_scale=1)
    return Subject(batched, runs, subject.rng)


def decompose(subject):
    subject.assert_same(low := pdx.decompose(subject.program))
    return Subject(low, subject.runs, subject.rng)


def reparse(subject):
    text = str(subject.program)
    parsed = pdx.parse(text)
    assert str(parsed) == text
    return Subject(parsed, subject.runs, subject.rng)


def split(subject):
    """It must follow `vjp`. The subject stays as it is."""
    halves = pdx.split(subject.program, save_all=subject.rng.random() < 0.3)
    forward, backward = (pdx.parse(str(half)) for half in halves)
    count = len(forward.input_names)

    def in_two_steps(*inputs):
        results = listed(forward(*inputs[:count]))
        outputs = len(inputs) - count
        return [*results[:outputs], *listed(backward(*results[outputs:], *inputs[count:]))]

    subject.assert_same(in_two_steps)
    return subject


STACKS = [
    [vjp, split, decompose, split],
    [decompose, vjp, decompose, reparse, split],
    [vjp, vmap, decompose, reparse],
    [vmap, vjp, decompose, split],
    [vjp, decompose, vmap],
    [vjp, jvp, decompose],
    [jvp, reparse, vjp, decompose, split],
    [vjp, decompose, vjp, decompose, split],
    [jvp, vmap, decompose],
    [vmap, vmap, reparse, decompose],
]


def random_subject(seed, length=3):
    """Every tenth has nested branches and loops."""
    if seed % 10 == 9:
        case = RandomControl(seed, depth=1 + (seed % 50 == 49))
        return Subject(case.program, [inputs for inputs, _ in case.runs()], case.rng)
    case = RandomProgram(seed, length=length, steps=WIDE_STEPS)
    return Subject(case.program, [inputs for inputs, _ in case.runs()][:2], case.rng)


def run_stack(seed):
    """Transform a random program in one of the `STACKS`, check each stage, and return the last."""
    subject = random_subject(seed)
    for transformation in STACKS[subject.rng.integers(len(STACKS))]:
        subject = transformation(subject)
    return subject
