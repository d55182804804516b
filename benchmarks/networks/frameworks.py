"""The functions that the networks call, in each peer's own best form."""

from types import SimpleNamespace


def paddle_functions():
    import paddle
    import paddle.nn.functional as N

    def size(x, axis):
        return paddle.shape(x)[axis] if x.shape[axis] < 0 else x.shape[axis]

    def attention(q, k, v, causal):
        scores = paddle.matmul(q, k, transpose_y=True) * q.shape[-1] ** -0.5
        if causal:
            scores = scores + paddle.triu(paddle.full([size(q, 2)] * 2, float("-inf")), 1)
        return N.softmax(scores) @ v

    return SimpleNamespace(
        conv=lambda x, w, stride, padding, groups: N.conv2d(x, w, None, stride, padding, groups=groups),
        batch_norm=lambda x, w, b: N.batch_norm(x, paddle.zeros(w.shape), paddle.ones(w.shape), w, b, training=True),
        layer_norm=lambda x, w, b: N.layer_norm(x, w.shape, w, b),
        max_pool=lambda x: N.max_pool2d(x, 3, 2, 1),
        doubled=lambda x: N.interpolate(x, scale_factor=2, mode="bilinear"),
        attention=attention,
        size=size,
        **{
            name: getattr(N, name) for name in ["linear", "relu", "relu6", "gelu", "silu", "embedding", "cross_entropy"]
        },
        **{name: getattr(paddle, name) for name in ["transpose", "rsqrt", "sin", "cos", "concat"]},
    )


def torch_functions():
    import torch
    import torch.nn.functional as N

    return SimpleNamespace(
        conv=lambda x, w, stride, padding, groups: N.conv2d(x, w, None, stride, padding, groups=groups),
        batch_norm=lambda x, w, b: N.batch_norm(x, None, None, w, b, training=True),
        layer_norm=lambda x, w, b: N.layer_norm(x, w.shape, w, b),
        max_pool=lambda x: N.max_pool2d(x, 3, 2, 1),
        doubled=lambda x: N.interpolate(x, scale_factor=2, mode="bilinear"),
        attention=lambda q, k, v, causal: N.scaled_dot_product_attention(q, k, v, is_causal=causal),
        linear=lambda x, w, b: N.linear(x, w.T, b),
        transpose=torch.permute,
        size=torch.Tensor.size,
        **{name: getattr(N, name) for name in ["relu", "relu6", "gelu", "silu", "embedding", "cross_entropy"]},
        **{name: getattr(torch, name) for name in ["rsqrt", "sin", "cos", "concat"]},
    )


def jax_functions():
    import jax
    import jax.numpy as jnp

    def normal(x, axes):
        centred = x - x.mean(axes, keepdims=True)
        return centred * jax.lax.rsqrt((centred * centred).mean(axes, keepdims=True) + 1e-5)

    def attention(q, k, v, causal):
        return jax.nn.dot_product_attention(*(x.swapaxes(1, 2) for x in (q, k, v)), is_causal=causal).swapaxes(1, 2)

    def conv(x, w, stride, padding, groups):
        return jax.lax.conv_general_dilated(x, w, [stride] * 2, [(padding, padding)] * 2, feature_group_count=groups)

    window = (1, 1, 3, 3), (1, 1, 2, 2), ((0, 0), (0, 0), (1, 1), (1, 1))
    return SimpleNamespace(
        conv=conv,
        batch_norm=lambda x, w, b: normal(x, (0, 2, 3)) * w[:, None, None] + b[:, None, None],
        layer_norm=lambda x, w, b: normal(x, -1) * w + b,
        max_pool=lambda x: jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, *window),
        doubled=lambda x: jax.image.resize(x, (*x.shape[:2], 2 * x.shape[2], 2 * x.shape[3]), "bilinear"),
        attention=attention,
        linear=lambda x, w, b: x @ w + b,
        gelu=lambda x: jax.nn.gelu(x, approximate=False),
        embedding=lambda ids, table: table[ids],
        cross_entropy=lambda x, label: -jnp.take_along_axis(jax.nn.log_softmax(x), label[:, None], 1).mean(),
        relu=jax.nn.relu,
        relu6=jax.nn.relu6,
        silu=jax.nn.silu,
        rsqrt=jax.lax.rsqrt,
        size=jnp.size,
        concat=jnp.concatenate,
        **{name: getattr(jnp, name) for name in ["transpose", "sin", "cos"]},
    )
