"""Four networks at their real widths, written once for Paddle, torch and JAX.

A network is `f(F, p, *inputs) -> loss`. `F` is a framework's functions, and `p(*shape)` takes the next weight.
"""

import math

import numpy as np


def conv_norm(F, p, x, inputs, outputs, size, stride=1, groups=1):
    x = F.conv(x, p(outputs, inputs // groups, size, size), stride, size // 2, groups)
    return F.batch_norm(x, p(outputs, fill=1), p(outputs))


def linear(F, p, x, inputs, outputs):
    return F.linear(x, p(inputs, outputs), p(outputs))


def resnet50(F, p, x, label):
    x, inputs = F.max_pool(F.relu(conv_norm(F, p, x, 3, 64, 7, 2))), 64
    for width, blocks, first in (64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2):
        for block in range(blocks):
            stride = 1 if block else first
            y = F.relu(conv_norm(F, p, x, inputs, width, 1))
            y = F.relu(conv_norm(F, p, y, width, width, 3, stride))
            y = F.batch_norm(F.conv(y, p(4 * width, width, 1, 1), 1, 0, 1), p(4 * width, fill=0.2), p(4 * width))
            x, inputs = F.relu(y + (x if block else conv_norm(F, p, x, inputs, 4 * width, 1, stride))), 4 * width
    return F.cross_entropy(linear(F, p, x.mean((2, 3)), 2048, 1000), label)


def mobilenet_v2(F, p, x, label):
    x, inputs = F.relu6(conv_norm(F, p, x, 3, 32, 3, 2)), 32
    stages = (1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1)
    for factor, outputs, blocks, first in stages:
        for block in range(blocks):
            wide = inputs * factor
            y = F.relu6(conv_norm(F, p, x, inputs, wide, 1)) if factor > 1 else x
            y = F.relu6(conv_norm(F, p, y, wide, wide, 3, 1 if block else first, wide))
            y = conv_norm(F, p, y, wide, outputs, 1)
            x, inputs = x + y if block else y, outputs
    x = F.relu6(conv_norm(F, p, x, 320, 1280, 1))
    return F.cross_entropy(linear(F, p, x.mean((2, 3)), 1280, 1000), label)


def heads(F, x, count, width):
    return F.transpose(x.reshape([F.size(x, 0), F.size(x, 1), count, width]), [0, 2, 1, 3])


def joined(F, x, width):
    return F.transpose(x, [0, 2, 1, 3]).reshape([F.size(x, 0), F.size(x, 2), width])


def bert(F, p, ids, label):
    """Four of BERT-base's twelve layers."""
    x = F.layer_norm(F.embedding(ids, p(30522, 768, scale=1)), p(768, fill=1), p(768))
    for _ in range(4):
        q, k, v = [heads(F, linear(F, p, x, 768, 768), 12, 64) for _ in range(3)]
        x = x + linear(F, p, joined(F, F.attention(q, k, v, False), 768), 768, 768)
        x = F.layer_norm(x, p(768, fill=1), p(768))
        x = x + linear(F, p, F.gelu(linear(F, p, x, 768, 3072)), 3072, 768)
        x = F.layer_norm(x, p(768, fill=1), p(768))
    return F.cross_entropy(linear(F, p, x[:, 0], 768, 10), label)


def llama(F, p, ids, label, angles):
    """Two layers, on a long sequence."""

    def norm(x):
        return x * F.rsqrt((x * x).mean(-1)[..., None] + 1e-6) * p(512, fill=1)

    def turn(x):
        return x * F.cos(angles) + F.concat([-x[..., 32:], x[..., :32]], -1) * F.sin(angles)

    x = F.embedding(ids, p(8192, 512, scale=1))
    for _ in range(2):
        h = norm(x)
        q, k, v = [heads(F, h @ p(512, 512), 8, 64) for _ in range(3)]
        x = x + joined(F, F.attention(turn(q), turn(k), v, True), 512) @ p(512, 512)
        h = norm(x)
        x = x + (F.silu(h @ p(512, 1408)) * (h @ p(512, 1408))) @ p(1408, 512)
    return F.cross_entropy((norm(x) @ p(512, 8192)).reshape([-1, 8192]), label.reshape([-1]))


# name: (network, [(shape with names, dtype, bound of an integer)], the sizes to time)
IMAGES = [(["b", 3, "h", "w"], "float32", None), (["b"], "int64", 1000)]
NETWORKS = {
    "resnet50": (resnet50, IMAGES, {"b": 4, "h": 224, "w": 224}),
    "mobilenet_v2": (mobilenet_v2, IMAGES, {"b": 8, "h": 224, "w": 224}),
    "bert": (bert, [(["b", "s"], "int64", 30522), (["b"], "int64", 10)], {"b": 8, "s": 128}),
    "llama": (
        llama,
        [(["b", "s"], "int64", 8192), (["b", "s"], "int64", 8192), (["s", 64], "float32", None)],
        {"b": 1, "s": 2048},
    ),
}


def arrays(specs, weights, sizes):
    """(inputs, weights), the same in every process."""
    rng, inputs, values = np.random.default_rng(0), [], []
    for shape, dtype, bound in specs:
        shape = [sizes.get(size, size) for size in shape]
        inputs.append(rng.integers(0, bound, shape) if bound else rng.standard_normal(shape, dtype))
    for shape, options in weights:
        fan = shape[0] if len(shape) == 2 else math.prod(shape[1:])
        scale = options.get("scale", 0.02 if len(shape) == 1 else fan**-0.5)
        values.append(rng.standard_normal(shape, "float32") * np.float32(scale) + np.float32(options.get("fill", 0)))
    return inputs, values
