"""A forward and backward step of each benchmark program, as a careful user would write it in NumPy."""

import numpy as np
from scipy.special import erf


def sum_to(x, like):
    extra = x.ndim - like.ndim
    axes = tuple(axis for axis in range(x.ndim) if axis < extra or x.shape[axis] != like.shape[axis - extra])
    return x.sum(axes).reshape(like.shape) if axes else x


def pow(x, y, g):
    out = x**y
    return out, sum_to(g * y * x ** (y - 1), x), sum_to(g * out * np.log(x), y)


def matmul(x, y, g):
    return x @ y, sum_to(g @ y.mT, x), sum_to(x.mT @ g, y)


# Each layer returns its result, and the function that takes a cotangent back through it.
def gelu(x):
    cdf = 0.5 + 0.5 * erf(x * 0.5**0.5)
    return x * cdf, lambda g: g * (cdf + x * np.exp(-0.5 * x * x) * (2 * np.pi) ** -0.5)


def layer_norm(x, gain, shift):
    centred = x - x.mean(-1, keepdims=True)
    scale = 1 / np.sqrt((centred * centred).mean(-1, keepdims=True) + 1e-5)
    unit = centred * scale

    def back(g):
        h = g * gain
        dx = (h - h.mean(-1, keepdims=True) - unit * (h * unit).mean(-1, keepdims=True)) * scale
        return dx, sum_to(g * unit, gain), sum_to(g, shift)

    return unit * gain + shift, back


def softmax(x):
    out = np.exp(x - x.max(-1, keepdims=True))
    out /= out.sum(-1, keepdims=True)
    return out, lambda g: out * (g - (g * out).sum(-1, keepdims=True))


def linear(x, w):
    rows = x.reshape(-1, w.shape[0])

    def back(g):
        g = g.reshape(-1, w.shape[1])
        return (g @ w.T).reshape(x.shape), rows.T @ g

    return (rows @ w).reshape(*x.shape[:-1], -1), back


def norm(x, bias, gain, shift, g):
    h, back_gelu = gelu(x + bias)
    h, back_norm = layer_norm(h, gain, shift)
    out, back_softmax = softmax(h)
    dh, dgain, dshift = back_norm(back_softmax(g))
    dx = back_gelu(dh)
    return out, dx, sum_to(dx, bias), dgain, dshift


def block(x, gain1, shift1, wq, wk, wv, wo, gain2, shift2, w1, b1, w2, g):
    def heads(y):
        return y.reshape(*x.shape[:2], 4, 64).transpose(0, 2, 1, 3)

    def joined(y):
        return y.transpose(0, 2, 1, 3).reshape(x.shape)

    h, back_norm1 = layer_norm(x, gain1, shift1)
    (q, back_q), (k, back_k), (v, back_v) = (linear(h, w) for w in (wq, wk, wv))
    q, k, v = map(heads, (q, k, v))
    weights, back_softmax = softmax(q @ k.mT * 0.125)
    attended, back_o = linear(joined(weights @ v), wo)
    middle = x + attended
    h, back_norm2 = layer_norm(middle, gain2, shift2)
    h, back_1 = linear(h, w1)
    h, back_gelu = gelu(h + b1)
    h, back_2 = linear(h, w2)

    dh, dw2 = back_2(g)
    dwide = back_gelu(dh)
    dh, dw1 = back_1(dwide)
    dmiddle, dgain2, dshift2 = back_norm2(dh)
    dmiddle += g
    dh, dwo = back_o(dmiddle)
    dh = heads(dh)
    dscores = back_softmax(dh @ v.mT) * 0.125
    parts = back_q(joined(dscores @ k)), back_k(joined(dscores.mT @ q)), back_v(joined(weights.mT @ dh))
    dhs, dws = zip(*parts, strict=True)
    dx, dgain1, dshift1 = back_norm1(dhs[0] + dhs[1] + dhs[2])
    return middle + h, dx + dmiddle, dgain1, dshift1, *dws, dwo, dgain2, dshift2, dw1, sum_to(dwide, b1), dw2
