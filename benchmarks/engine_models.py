"""A ResNet with batch norm and a transformer with dropout, each written in Paddle, in torch and in JAX.

Each returns its loss. The forms have the same layers and sizes, but weights of their own.
"""

import numpy as np

WIDTHS, CLASSES = (16, 32, 64), 10
TOKENS, WIDTH, HEADS, LAYERS, DROPOUT = 1000, 128, 4, 2, 0.1
RATE, MOMENTUM = 0.01, 0.9


def batch(name):
    rng = np.random.default_rng(0)
    if name == "resnet":
        return rng.standard_normal((16, 3, 32, 32), "float32"), rng.integers(0, CLASSES, 16)
    return rng.integers(0, TOKENS, (8, 64)), rng.integers(0, TOKENS, (8, 64))


def _layers(nn, base, conv, norm, linear, attend, flatten):
    """Paddle and torch differ only in the names that are passed in."""
    F = nn.functional

    class Block(base):
        def __init__(self, before, after, stride):
            super().__init__()
            self.down, self.down_norm = conv(before, after, stride), norm(after)
            self.conv, self.norm = conv(after, after, 1), norm(after)

        def forward(self, x):
            x = F.relu(self.down_norm(self.down(x)))
            return F.relu(x + self.norm(self.conv(x)))

    class ResNet(base):
        def __init__(self):
            super().__init__()
            self.blocks = nn.Sequential(*map(Block, (3, *WIDTHS), WIDTHS, (1, 2, 2)))
            self.head = linear(WIDTHS[-1], CLASSES)

        def forward(self, x, labels):
            return F.cross_entropy(self.head(self.blocks(x).mean([2, 3])), labels)

    class Layer(base):
        def __init__(self, dropout):
            super().__init__()
            self.q, self.k, self.v, self.out = (linear(WIDTH, WIDTH) for _ in range(4))
            self.up, self.down = linear(WIDTH, 4 * WIDTH), linear(4 * WIDTH, WIDTH)
            self.first, self.second, self.drop = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH), nn.Dropout(dropout)

        def forward(self, x):
            h = self.first(x)
            x = x + self.drop(self.out(attend(self.q(h), self.k(h), self.v(h))))
            return x + self.drop(self.down(F.gelu(self.up(self.second(x)))))

    class Transformer(base):
        def __init__(self, dropout=DROPOUT):
            super().__init__()
            self.embedding, self.head = nn.Embedding(TOKENS, WIDTH), linear(WIDTH, TOKENS)
            self.layers = nn.Sequential(*(Layer(dropout) for _ in range(LAYERS)))

        def forward(self, tokens, labels):
            return F.cross_entropy(flatten(self.head(self.layers(self.embedding(tokens))), 0, 1), flatten(labels))

    return {"resnet": ResNet, "transformer": Transformer}


def in_paddle(name, **options):
    import paddle
    from paddle import nn

    def attend(q, k, v):
        q, k, v = (x.reshape([0, 0, HEADS, WIDTH // HEADS]).transpose([0, 2, 1, 3]) for x in (q, k, v))
        weights = nn.functional.softmax(paddle.matmul(q, k, transpose_y=True) * (WIDTH // HEADS) ** -0.5)
        return (weights @ v).transpose([0, 2, 1, 3]).reshape([0, 0, WIDTH])

    def conv(before, after, stride):
        return nn.Conv2D(before, after, 3, stride, 1, bias_attr=False)

    return _layers(nn, nn.Layer, conv, nn.BatchNorm2D, nn.Linear, attend, paddle.flatten)[name](**options)


def in_torch(name):
    import torch
    from torch import nn

    def attend(q, k, v):
        q, k, v = (x.unflatten(2, (HEADS, -1)).transpose(1, 2) for x in (q, k, v))
        return nn.functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)

    def conv(before, after, stride):
        return nn.Conv2d(before, after, 3, stride, 1, bias=False)

    return _layers(nn, nn.Module, conv, nn.BatchNorm2d, nn.Linear, attend, torch.flatten)[name]()


def in_jax(name):
    """The weights, the running statistics, and `loss(weights, statistics, key, x, labels) -> (value, statistics)`."""
    import jax
    import jax.numpy as jnp

    rng, weights, statistics = np.random.default_rng(0), {}, {}

    def weight(held, key, *shape, value=None):
        if key not in held:  # on the first call
            drawn = rng.standard_normal(shape) * 0.05 if value is None else np.full(shape, value)
            held[key] = jnp.asarray(drawn, "float32")
        return held[key]

    def linear(w, key, x, width):
        return x @ weight(w, key, x.shape[-1], width) + weight(w, f"{key}.b", width, value=0)

    def cross_entropy(logits, labels):
        return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[..., None], -1).mean()

    def resnet(w, old, _, x, labels):
        new = {}

        def conv_norm(key, x, width, stride):
            filter = weight(w, key, width, x.shape[1], 3, 3)
            x = jax.lax.conv_general_dilated(x, filter, (stride, stride), [(1, 1)] * 2)
            mean, variance = x.mean((0, 2, 3), keepdims=True), x.var((0, 2, 3), keepdims=True)
            new[key] = 0.9 * old.get(key, 0) + 0.1 * jnp.stack([mean, variance])
            scale, bias = (weight(w, f"{key}.{value}", width, 1, 1, value=value) for value in (1, 0))
            return (x - mean) * jax.lax.rsqrt(variance + 1e-5) * scale + bias

        for width, stride in zip(WIDTHS, (1, 2, 2), strict=True):
            x = jax.nn.relu(conv_norm(f"down{width}", x, width, stride))
            x = jax.nn.relu(x + conv_norm(f"conv{width}", x, width, 1))
        return cross_entropy(linear(w, "head", x.mean((2, 3)), CLASSES), labels), new

    def transformer(w, old, key, tokens, labels):
        keys = iter(jax.random.split(key, 2 * LAYERS))

        def drop(x):
            return jnp.where(jax.random.bernoulli(next(keys), 1 - DROPOUT, x.shape), x / (1 - DROPOUT), 0)

        def norm(name, x):
            scale, bias = (weight(w, f"{name}.{value}", WIDTH, value=value) for value in (1, 0))
            return (x - x.mean(-1, keepdims=True)) * jax.lax.rsqrt(x.var(-1, keepdims=True) + 1e-5) * scale + bias

        x = weight(w, "embedding", TOKENS, WIDTH)[tokens]
        for layer in range(LAYERS):
            h = norm(f"first{layer}", x)
            q, k, v = (linear(w, f"{n}{layer}", h, WIDTH).reshape(*x.shape[:2], HEADS, -1) for n in "qkv")
            x += drop(linear(w, f"out{layer}", jax.nn.dot_product_attention(q, k, v).reshape(x.shape), WIDTH))
            h = jax.nn.gelu(linear(w, f"up{layer}", norm(f"second{layer}", x), 4 * WIDTH), approximate=False)
            x += drop(linear(w, f"down{layer}", h, WIDTH))
        return cross_entropy(linear(w, "head", x, TOKENS), labels), old

    loss = {"resnet": resnet, "transformer": transformer}[name]
    _, statistics = loss(weights, {}, jax.random.key(0), *batch(name))
    return weights, statistics, loss
