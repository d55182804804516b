import numpy as np
from case import Case, index, real
from scipy.special import softmax


def attention(q, k, v, bias=0):
    k, v = (np.repeat(x, q.shape[2] // x.shape[2], 2) for x in (k, v))
    scores = np.einsum("nqhd,nkhd->nhqk", q, k) / np.sqrt(q.shape[3])
    return np.einsum("nhqk,nkhd->nqhd", softmax(scores + bias, 3), v)


def causal_attention(q, k, v):
    return attention(q, k, v, np.triu(np.full((q.shape[1],) * 2, -np.inf), 1))


def rms(x):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6)


def turned_in_pairs(x):
    """Neighbours are the parts of a complex number."""
    angles = np.arange(x.shape[1])[:, None, None] * [1, 0.01]
    return (np.ascontiguousarray(x).view(complex) * np.exp(1j * angles)).view(float)


def turned_in_halves(q, k, v, sin, cos, ids, *_):
    """The first four features."""
    sin, cos = (table.reshape(-1, 4)[ids][:, :, None] for table in (sin, cos))
    return np.concatenate([q[..., :4] * cos + np.concatenate([-q[..., 2:4], q[..., :2]], -1) * sin, q[..., 4:]], -1)


CASES = [
    Case("flash_attn", real("n", "a", 4, 3), *[real("n", "b", 2, 3)] * 2, real(1, 1, "a", "b"), numpy=attention),
    Case("flash_attn", *[real("n", "a", 2, 3)] * 3, causal=True, numpy=causal_attention),
    Case("fused_rms_norm_ext", real("n", "a", 3), real(3), numpy=lambda x, w: rms(x) * w),
    Case(
        "fused_rms_norm_quant",
        *(real("n", 3), real(3), real("n", 3), real(3), real(3)),
        numpy=lambda x, b, r, w, shift: (rms(x + b + r) * w + shift, x + b + r),
    ),
    Case("fused_rms_norm_quant", real("n", 3), real(3), None, real(3), numpy=lambda x, b, _, w: rms(x) * w),
    Case(
        "fused_gemm_epilogue",
        *(real("n", "a", "b"), real("c", "b"), real("c"), False, True, "relu"),
        numpy=lambda x, w, b, *_: np.maximum(x @ w.T + b, 0),
    ),
    Case(
        "fused_rotary_position_embedding",
        *(real("n", "a", 2, 4), real("n", "a", 1, 4)),
        numpy=lambda q, k: (turned_in_pairs(q), turned_in_pairs(k)),
    ),
    Case(
        "fused_rotary_position_embedding",
        *(real("n", "a", 2, 4), None, None, real(5, 4), real(5, 4), index("n", "a", into=5), False),
        numpy=turned_in_halves,
    ),
    Case(
        "fused_rotary_position_embedding",
        *(real("n", "a", 2, 6), None, None, real(1, 3, 1, 4), real(1, 3, 1, 4), index("n", "a", into=3), False),
        numpy=turned_in_halves,
    ),
]
