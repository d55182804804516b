"""Ops that divide by a norm, and the squared norm itself."""

from ..errors import need
from ..params import Axis, Ints
from ..schema import op
from ..tensor import Tensor
from .constraints import replaced, require_equal, require_float
from .reduction import frobenius_norm, magnitude
from .unary import rsqrt


@op
def squared_l2_norm(x: Tensor) -> Tensor:
    """The sum of squares, as a vector of one element."""
    return (x * x).sum().reshape([1])


@op(results="out, invvar", statistics=True)
def rms_norm(
    x: Tensor, scale: Tensor | None = None, normalized_shape: Ints = (), epsilon: float = 1e-5
) -> tuple[Tensor, Tensor]:
    """`x` times `invvar = rsqrt(mean(x * x) + epsilon)`, then scaled.

    The mean is over the trailing axes whose sizes are `normalized_shape`, by default the last.
    """
    require_float(x)
    first = x.ndim - (len(normalized_shape) or 1)
    need(first >= 0, "it has too few axes")
    for size, expected in zip(x.shape[first:], normalized_shape, strict=False):
        require_equal(size, expected)
    axes = tuple(range(first, x.ndim))
    unit = magnitude(x, axes, 1)  # against overflow in the square
    shrunk = x / unit
    inverse = rsqrt((shrunk * shrunk).mean(axes, keepdim=True) + epsilon / unit / unit)
    out = shrunk * inverse
    out = out if scale is None else out * scale.astype(x.dtype).reshape(x.shape[first:])
    return out, (inverse / unit).reshape(x.shape[:first])


@op
def spectral_norm(
    weight: Tensor, u: Tensor, v: Tensor, dim: Axis = 0, power_iters: int = 1, eps: float = 1e-12
) -> Tensor:
    """`weight` over its largest singular value, as a matrix whose rows lie along `dim`.

    The value is estimated by `power_iters` steps of power iteration from `u` and `v`. The gradient passes through them.
    """
    need(weight.ndim >= 2, "it needs at least two axes")
    need(0 <= power_iters <= 1000, "power_iters must be between 0 and 1000, as the steps are unrolled")
    others = replaced(range(weight.ndim), dim)
    rows, columns = require_equal(weight.shape[dim], u.size), v.size
    matrix = weight.transpose([dim, *others]).reshape([rows, columns])
    u, v = u.reshape([1, rows]), v.reshape([columns, 1])
    for _ in range(power_iters):
        v = (u @ matrix).T
        v = v / (frobenius_norm(v) + eps)
        u = (matrix @ v).T
        u = u / (frobenius_norm(u) + eps)
    return weight / (u @ matrix @ v).reshape([])
