"""Compiled against interpreted, on random programs at random sizes."""

from contextlib import suppress
from itertools import count

import pytest
from native_support import assert_same, fenced, natively, use_cpu
from random_networks import RandomNetwork
from support import seeds

import xdsl_paddle as pdx
from xdsl_paddle.api.compiling import compile_halves


def network_and_calls(seed):
    """The first network from this seed that some input fits, and those inputs, each with a cotangent."""
    for attempt in count():
        network = RandomNetwork([seed, attempt])
        try:
            program = network.program()
        except pdx.Error:
            continue
        calls = []
        for inputs in network.inputs():
            with suppress(pdx.Error):
                calls.append([*inputs, network.normal(program(*inputs).shape)])
        if calls:
            return program, calls


@pytest.mark.parametrize("seed", seeds(8, quick=2))
def test_a_random_network_and_its_gradient(seed, eager_threads, monkeypatch):
    use_cpu(monkeypatch, ("avx2", "avx2", "neon", "avx512")[seed % 4])
    program, calls = network_and_calls(seed)
    gradient = pdx.decompose(pdx.vjp(program))
    fast = pdx.compile(gradient, threads=1 + seed % 3)
    for place, arrays in enumerate(calls):
        assert_same(natively(fast, *(fenced(x, place % 2 == 0) for x in arrays)), gradient(*arrays))


@pytest.mark.parametrize("seed", seeds(4, quick=1))
def test_the_halves_of_a_random_network(seed, eager_threads):
    program, calls = network_and_calls(seed)
    gradient = pdx.decompose(pdx.vjp(program))
    forward, backward = compile_halves(*pdx.split(gradient), 1 + seed % 3)
    for *inputs, cotangent in calls:
        out, *saved = natively(forward, *inputs)
        assert_same([out, *natively(backward, *saved, cotangent)], gradient(*inputs, cotangent))
