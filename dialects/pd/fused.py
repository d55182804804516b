"""The fused ops in which language models are saved, written out. Paddle runs them only on a GPU."""

import math
from typing import Literal

from ..core.op import op
from ..core.params import Indices, Seed
from ..core.schema import widen
from ..core.tensor import Tensor
from ..core.traits import KeepsHalves, Random, ReturnsStatistics
from ..errors import need
from ..shapes.dims import static
from . import sampling, trigonometry
from .activation import gelu, relu
from .arithmetic import maximum
from .constraints import require_at_most, require_equal, require_float, require_rank, require_shape, require_stretches
from .indexing import embedding
from .linalg import matmul
from .logic import where
from .movement import concat, move_axis, repeat_interleave, stack
from .normalization import rms_norm, softmax, trailing_axes
from .ranges import positions
from .slicing import narrow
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
        weights = softmax(scores)
        if keys != queries:
            weights = where(last_seen < 0, 0, weights)
    else:
        weights = softmax(scores)
    if dropout and not is_test:
        weights, _ = sampling.dropout(weights, dropout, seed=seed)
    return (weights @ v).transpose([0, 2, 1, 3])


@op(KeepsHalves, ReturnsStatistics, results=["out", "invvar"])
def fused_rms_norm_ext(x: Tensor, scale: Tensor, epsilon: float = 1e-6) -> tuple[Tensor, Tensor]:
    """`rms_norm` along the last axis. As in Paddle, the result has the dtype of `scale`."""
    out, invvar = rms_norm(widen(x), widen(scale), (), epsilon)
    return out.astype(scale.dtype), invvar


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
    """`rms_norm` of `x + bias + residual` from `begin_norm_axis` on, plus `norm_bias`; and that sum. Not quantised.

    As in Paddle, `bias` is read only if there is a `residual`.
    """
    need(quant_scale <= 0, "quantised results are not supported")
    features = static(*x.shape[trailing_axes(x, begin_norm_axis)[0] :])
    if residual is not None:
        require_shape(residual, x.shape)
        if bias is not None:
            x = x + bias.reshape(features)
        x = x + residual
    out, _ = rms_norm(x, norm_weight, features, epsilon)
    if norm_bias is not None:
        out = out + norm_bias.astype(x.dtype).reshape(features)
    return out, x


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
    and `cos` are tables with a row for each position. If they are narrower than a head, only its first features turn.
    """
    require_rank(q, 4)
    need((sin is None) == (cos is None), "sin and cos go together")
    (size,) = static(q.shape[3])
    need(size % 2 == 0, "the size of a head must be even")
    if position_ids is not None:
        require_rank(position_ids, 2)
        places = position_ids
    elif time_major:
        places = positions(q.shape[0])[None]
    else:
        places = positions(q.shape[1])[None]
    if time_major:
        places = move_axis(places, 0, 1)
    if sin is None or cos is None:
        pairs = [feature // 2 if use_neox_rotary_style else feature % (size // 2) for feature in range(size)]
        rates = [rotary_emb_base ** (-2 * pair / size) for pair in pairs]
        angles = places.astype(q.dtype)[..., None] * assign_value([size], q.dtype, rates)
        sines = trigonometry.sin(angles)
        cosines = trigonometry.cos(angles)
    else:
        require_shape(cos, sin.shape)
        sines = embedding(places, _as_table(sin.astype(q.dtype), size))
        cosines = embedding(places, _as_table(cos.astype(q.dtype), size))
    given = [x for x in (q, k, v) if x is not None]
    return [_turned(x, sines[:, :, None], cosines[:, :, None], use_neox_rotary_style) for x in given]


def _as_table(table: Tensor, size: int) -> Tensor:
    """`[positions, width]`, from that or from `[1, positions, 1, width]`. The width is even, and at most `size`."""
    require_rank(table, 2, 4)
    width = table.shape[-1]
    require_equal(width // 2 * 2, width)
    require_at_most(width, size)
    if table.ndim == 2:
        return table
    require_equal(1, table.shape[0], table.shape[2])
    return table.reshape([table.shape[1], width])


def _turned(x: Tensor, sines: Tensor, cosines: Tensor, pairs_neighbours: bool) -> Tensor:
    """`x`, with as many of its leading features turned as there are `sines`."""
    require_rank(x, 4)
    require_stretches(sines.shape[:2], x.shape[:2])
    width = sines.shape[3]
    front = narrow(x, 3, 0, width)
    if pairs_neighbours:
        across = stack([-front[..., 1::2], front[..., ::2]], -1).reshape(front.shape)
    else:
        across = concat([-front[..., width // 2 :], front[..., : width // 2]], -1).reshape(front.shape)
    turned = front * cosines + across * sines
    if width == x.shape[3]:
        return turned
    return concat([turned, narrow(x, 3, width, x.shape[3] - width)], 3).reshape(x.shape)
