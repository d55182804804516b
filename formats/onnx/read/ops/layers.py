"""Matrix products and normalisations."""

from .....dialects import pd
from .....dialects.core.dtypes import FLOATS, widened
from .....dialects.core.params import wrap_axis
from .....dialects.core.tensor import Tensor
from .....dialects.errors import need
from .....dialects.pd.constraints import require_rank
from .....dialects.pd.normalization import per_channel
from .....dialects.pd.slicing import narrow
from ..registry import State, reads
from ..tensors import dtype_of
from .movement import padded


@reads("Gemm")
def gemm(
    a: Tensor, b: Tensor, c: Tensor | None = None, *, alpha: float, beta: float, transA: int, transB: int
) -> Tensor:
    require_rank(b, 2)
    out = _scaled(pd.matmul(a, b, bool(transA), bool(transB)), alpha)
    if c is None or beta == 0:
        return out
    return out + _scaled(c, beta)


def _scaled(x: Tensor, factor: float) -> Tensor:
    if factor == 1:
        return x
    if x.dtype in FLOATS:
        return x * factor
    return pd.multiply(x, factor)  # which refuses a fraction


@reads("Einsum")
def einsum(*inputs: Tensor, equation: str) -> Tensor:
    return pd.einsum(list(inputs), equation.replace(" ", ""))


@reads("BatchNormalization")
def batch_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: State,
    variance: State,
    *,
    epsilon: float,
    momentum: float,
    output_count: int,
    training: bool,
    training_mode: int = 0,
    spatial: int = 1,
) -> tuple[Tensor, ...]:
    """Before opset 14, a node is in training mode if it has outputs for the running statistics."""
    need(spatial, "statistics for each element, with spatial=0, are not supported")
    is_test = not (training or training_mode or output_count > 1)
    return pd.batch_norm(x, mean, variance, scale, bias, is_test, momentum, epsilon)[:3]


@reads("InstanceNormalization")
def instance_normalization(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float) -> Tensor:
    need(x.ndim > 2, "it needs an axis of space")
    return pd.instance_norm(x, scale, bias, epsilon)[0]


@reads("GroupNormalization")
def group_normalization(
    x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float, num_groups: int, opset: int, stash_type: int = 1
) -> Tensor:
    """Before opset 21 there is a scale and a bias for each group, and since then for each channel."""
    out = pd.group_norm(x, epsilon=epsilon, groups=num_groups)[0]
    if opset < 21:
        width = x.shape[1] // num_groups
        scale = pd.expand(scale[:, None], [num_groups, width])
        bias = pd.expand(bias[:, None], [num_groups, width])
    return out * per_channel(scale, x) + per_channel(bias, x)


@reads("LayerNormalization")
def layer_normalization(
    x: Tensor, scale: Tensor, bias: Tensor | None = None, *, axis: int, epsilon: float, stash_type: int
) -> list[Tensor]:
    axis = wrap_axis(axis, x.ndim)
    if all(each is None or each.shape == x.shape[axis:] for each in (scale, bias)):
        flat = [each if each is None else pd.flatten(each) for each in (scale, bias)]
        out, mean, variance = pd.layer_norm(x, *flat, epsilon, axis)
    else:
        out, mean, variance = pd.layer_norm(x, None, None, epsilon, axis)
        out = out * scale
        if bias is not None:
            out = out + bias
    shape = [*x.shape[:axis], *[1] * (x.ndim - axis)]
    statistics = (mean, pd.rsqrt(variance + epsilon))
    return [out, *(each.reshape(shape).astype(dtype_of(stash_type)) for each in statistics)]


@reads("LpNormalization")
def lp_normalization(x: Tensor, *, axis: int, p: int) -> Tensor:
    need(p in (1, 2), f"p must be 1 or 2, not {p}")
    norm = pd.p_norm(x, p, axis, keepdim=True)
    return pd.where(norm == 0, 0, x / pd.where(norm == 0, 1, norm))


@reads("LRN")
def local_response_normalization(x: Tensor, *, size: int, alpha: float, beta: float, bias: float) -> Tensor:
    need(0 < size <= 1024, "size must be between 1 and 1024")
    wide = x.astype(widened(x.dtype))
    squares = padded(wide * wide, [1], [(size - 1) // 2], [size // 2])
    total = pd.add_n([narrow(squares, 1, offset, x.shape[1]) for offset in range(size)])
    return (wide * (bias + alpha / size * total) ** -beta).astype(x.dtype)
