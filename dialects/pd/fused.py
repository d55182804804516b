"""The fused ops in which language models are saved, written out. Paddle runs them only on a GPU."""

import math
from typing import Literal

from ..core.op import op
from ..core.params import Indices, Seed
from ..core.tensor import Tensor
from ..core.traits import KeepsHalves, Random, ReturnsStatistics
from ..errors import need
from ..shapes.dims import static
from . import sampling, trigonometry
from .activation import gelu, relu
from .arithmetic import maximum
from .constraints import require_float, require_rank
from .indexing import embedding
from .linalg import matmul
from .logic import where
from .movement import concat, move_axis, repeat_interleave, stack
from .normalization import rms_norm, softmax, trailing_axes
from .ranges import positions
from .sources import assign_value, size_tensor
from .unary import rsqrt


@op(Random)
def flash_attn(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    attn_mask: Tensor | None = None,
    dropout: float = 0.0,
    causal: bool = False,
    return_softmax: Literal[False] = False,
    is_test: bool = False,
    rng_name: str = "",
    seed: Seed = 0,
) -> Tensor:
    """Scaled dot-product attention on `[batch, length, heads, size]`. Query heads may share keys and values.

    `attn_mask` is added to the scores. If `causal`, the last query sees the last key, and one that sees none gives 0.
    """
    for x in (q, k, v):
        require_rank(x, 4)
    heads, shared = static(q.shape[2], k.shape[2])
    need(shared and heads % shared == 0, "the query's heads must be a multiple of the key's")
    q, k, v = (x.transpose([0, 2, 1, 3]) for x in (q, k, v))
    if heads != shared:
        k, v = (repeat_interleave(x, heads // shared, 1) for x in (k, v))
    scores = matmul(q, k, transpose_y=True) * rsqrt(size_tensor(q.shape[3]).astype(q.dtype))
    if attn_mask is not None:
        require_float(attn_mask)
        scores = scores + attn_mask.astype(scores.dtype)
    queries, keys = scores.shape[2:]
    if causal:
        last_seen = positions(queries, 0, 2) + (keys - queries)
        scores = where(positions(keys) <= maximum(last_seen, 0), scores, -math.inf)
        if keys == queries:
            weights = softmax(scores)
        else:
            weights = where(last_seen < 0, 0, softmax(scores))
    else:
        weights = softmax(scores)
    if dropout and not is_test:
        weights, _ = sampling.dropout(weights, dropout, seed=seed)
    return (weights @ v).transpose([0, 2, 1, 3])


@op(ReturnsStatistics, results=["out", "invvar"])
def fused_rms_norm_ext(x: Tensor, scale: Tensor, epsilon: float = 1e-6) -> tuple[Tensor, Tensor]:
    """`rms_norm` along the last axis."""
    return rms_norm(x, scale, (), epsilon)


@op(results=["out", "total"])
def fused_rms_norm_quant(
    x: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    norm_weight: Tensor,
    norm_bias: Tensor | None = None,
    epsilon: float = 1e-6,
    begin_norm_axis: int = 1,
    quant_scale: float = -1.0,
    quant_round_type: int = 0,
    quant_max_bound: float = 0.0,
    quant_min_bound: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """`rms_norm` of `x + bias + residual` from `begin_norm_axis` on, plus `norm_bias`; and that sum. Not quantised."""
    need(quant_scale <= 0, "quantised results are not supported")
    features = static(*x.shape[trailing_axes(x, begin_norm_axis)[0] :])
    total = x if bias is None else x + bias.reshape(features)
    if residual is not None:
        total = total + residual
    out, _ = rms_norm(total, norm_weight, features, epsilon)
    return out if norm_bias is None else out + norm_bias.astype(x.dtype).reshape(features), total


@op(KeepsHalves)
def fused_gemm_epilogue(
    x: Tensor,
    y: Tensor,
    bias: Tensor,
    trans_x: bool = False,
    trans_y: bool = False,
    activation: Literal["none", "relu", "gelu"] = "none",
) -> Tensor:
    """A linear layer and its activation. The GELU is the approximation by tanh."""
    out = matmul(x, y, trans_x, trans_y) + bias
    if activation == "gelu":
        return gelu(out, approximate=True)
    if activation == "relu":
        return relu(out)
    return out


@op
def fused_rotary_position_embedding(
    q: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    sin: Tensor | None = None,
    cos: Tensor | None = None,
    position_ids: Indices | None = None,
    use_neox_rotary_style: bool = True,
    time_major: bool = False,
    rotary_emb_base: float = 10000.0,
) -> list[Tensor]:
    """Those of `q`, `k` and `v` that are given, each `[batch, length, heads, size]`, turned by their positions.

    As in Paddle, `use_neox_rotary_style` pairs neighbouring features, and otherwise the two halves are paired. `sin`
    and `cos` are tables with a row for each position.
    """
    require_rank(q, 4)
    need((sin is None) == (cos is None), "sin and cos go together")
    length = q.shape[0 if time_major else 1]
    (size,) = static(q.shape[3])
    need(size % 2 == 0, "the size of a head must be even")
    if position_ids is None:
        places = positions(length)[None]
    else:
        places = position_ids
    if sin is None or cos is None:
        rates = [rotary_emb_base ** (-2 * pair / size) for pair in range(size // 2)]
        if use_neox_rotary_style:
            rates = [rate for rate in rates for _ in range(2)]
        else:
            rates = rates * 2
        angles = places.astype(q.dtype)[..., None] * assign_value([size], q.dtype, rates)
        tables = [trigonometry.sin(angles), trigonometry.cos(angles)]
    else:
        tables = [embedding(places, table.astype(q.dtype).reshape([-1, size])) for table in (sin, cos)]
    sines, cosines = (move_axis(table, 0, 1)[:, :, None] if time_major else table[:, :, None] for table in tables)

    def turned(x: Tensor) -> Tensor:
        if use_neox_rotary_style:
            across = stack([-x[..., 1::2], x[..., ::2]], -1).reshape(x.shape)
        else:
            across = concat([-x[..., size // 2 :], x[..., : size // 2]], -1)
        return x * cosines + across * sines

    return [turned(x) for x in (q, k, v) if x is not None]
