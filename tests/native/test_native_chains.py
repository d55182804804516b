"""Stages that keep channels apart run on a few channels at a time."""

import pytest
from native_support import assert_all_as_interpreted, check_gradient, stages
from support import random_arrays, traced

import xdsl_paddle as pdx
from xdsl_paddle import ops

CHANNELS = 12
SPECS = [["n", 3, "h", "w"], [CHANNELS, 3, 1, 1], [CHANNELS, 1, 3, 3], [CHANNELS]]
IMAGES = [(2, 3, 9, 20), (1, 3, 1, 1), (0, 3, 4, 4)]


def normalised(x, scale):
    return ops.relu6(ops.batch_norm(x, ops.full([CHANNELS], 0, x.dtype), ops.full([CHANNELS], 1, x.dtype), scale)[0])


def block(x, expand, filter, scale, stride=1, between=lambda z: z):
    z = between(normalised(ops.conv2d(x, expand), scale))
    return normalised(ops.depthwise_conv2d(z, filter, [stride] * 2, [1, 1], groups=CHANNELS), scale)


def test_a_depthwise_convolution_and_its_norms_are_one_loop():
    found = stages(traced(block, *SPECS))
    assert found[found.index("chain") :][:4] == ["chain", "kernel", "depthwise", "kernel"]


def test_what_only_the_loop_reads_takes_the_memory_of_a_few_channels():
    x, *weights = random_arrays((4, 3, 64, 64), *SPECS[1:])
    fast = pdx.compile(traced(lambda *xs: block(*xs, stride=2), *SPECS), threads=1)
    assert fast.profile(x, *weights).peak_bytes < 1.7 * x.nbytes * CHANNELS / 3  # and not two whole activations


BETWEEN = {
    "nothing": lambda z: z,
    "dropout": lambda z: ops.dropout(z, 0.3)[0],
    "a mean of the channels": lambda z: z - z.mean(1, keepdim=True),
    "channels in reverse": lambda z: z[:, ::-1],
    "one channel for all": lambda z: z * z[:, :1],
    "a gate for each image and channel": lambda z: z * ops.sigmoid(z.mean([2, 3], keepdim=True)),
}


@pytest.mark.parametrize("name", BETWEEN)
@pytest.mark.parametrize(("stride", "threads"), [(1, 1), pytest.param(2, 3, marks=pytest.mark.slow)])
def test_the_gradient_of_a_block(name, stride, threads, eager_threads):
    def function(*xs):
        return block(*xs, stride=stride, between=BETWEEN[name])

    check_gradient(function, SPECS, [[shape, *SPECS[1:]] for shape in IMAGES], threads)


def test_an_operand_that_may_or_may_not_have_the_channels(eager_threads):
    def function(x, y):
        return ops.softmax(ops.softmax(x * y, 2) + y, 1)

    program = traced(function, [6, 4, "n"], [None, 1, "n"])
    assert "chain" in stages(program)
    assert_all_as_interpreted(program, [random_arrays((6, 4, 9), (size, 1, 9)) for size in (1, 6)], threads=2)
