"""How the vectors of `eigh` and `svd` turn toward each other, and what is left of that where their values are equal.

Each pair of vectors adds `(forth - back) / gap` to the gradient, where `forth` is the cotangent of one along the other,
`back` the reverse, and `gap` the difference of their values. At a gap of 0 the derivative, if there is one, is a limit.
For `V * f(values) @ V.T` that holds `f'`, which the cotangents do not tell us, so the answer is NaN. But it is 0 if

- the values are not used, and turning the pair changes nothing, as in `u @ vh`; or
- neither vector has a cotangent along the other, and the two values have the same one.
"""

from math import nan
from typing import NamedTuple

import numpy as np

from ....dialects import pd
from ....dialects.core.tensor import Tensor
from ....dialects.pd.factorizations import transposed

TIE = 8  # values that differ by no more than this many epsilons are equal


class Side(NamedTuple):
    """One member of each pair, as a row or a column that broadcasts against the other."""

    value: Tensor
    value_grad: Tensor | None
    size: Tensor  # of a typical element of its vector's cotangent

    @staticmethod
    def along_row(values: Tensor, values_grad: Tensor | None, sizes: Tensor) -> "Side":
        if values_grad is not None:
            values_grad = values_grad[..., None, :]
        return Side(values[..., None, :], values_grad, sizes[..., None, :])

    def transposed(self) -> "Side":
        if self.value_grad is None:
            return Side(transposed(self.value), None, transposed(self.size))
        return Side(transposed(self.value), transposed(self.value_grad), transposed(self.size))

    def times(self, factor: int) -> "Side":
        if self.value_grad is None:
            return Side(self.value * factor, None, self.size * abs(factor))
        return Side(self.value * factor, self.value_grad * factor, self.size * abs(factor))


def turning(forth: Tensor, back: Tensor, one: Side, other: Side, is_pair: Tensor) -> Tensor:
    """`(forth - back) / (one.value - other.value)` where `is_pair`, or its limit or NaN where rounding hides that."""
    epsilon = float(np.finfo(forth.dtype).eps)
    tolerance = epsilon**0.75  # a difference this small has kept a quarter of its digits
    torque = forth - back
    gap = one.value - other.value
    noise = tolerance * (one.size + other.size)
    is_tied = abs(gap) <= TIE * epsilon * pd.maximum(abs(one.value), abs(other.value))

    if one.value_grad is None or other.value_grad is None:
        is_free = abs(torque) <= noise
        is_hidden = is_tied
        torque = torque - pd.share_data(pd.where(is_free, torque, 0))  # a small gap would magnify this rounding
    else:
        steepest = _largest(one.value_grad)
        has_equal_slopes = abs(one.value_grad - other.value_grad) <= tolerance * steepest
        is_free = (abs(forth) <= noise) & (abs(back) <= noise) & has_equal_slopes
        is_close = abs(gap) <= tolerance * _largest(one.value)
        is_hidden = is_tied | (is_close & (pd.maximum(abs(torque), abs(gap) * steepest) < noise))

    # The limit holds for these cotangents alone, so its slope in them, which `jvp` takes, must not be finite.
    steep_zero = pd.sqrt(pd.where(is_hidden & is_pair, torque - pd.share_data(torque), 1))
    limit = steep_zero + pd.where(is_free, 0, pd.full((), nan, gap.dtype))
    quotient = torque / pd.where(is_hidden | ~is_pair, 1, gap)
    return pd.where(is_pair, pd.where(is_hidden, limit, quotient), 0)


def _largest(row: Tensor) -> Tensor:
    return pd.max(abs(row), -1, keepdim=True)
