"""Paddle's ops whose results are grouped otherwise than ours, or have more among them."""

from collections.abc import Callable

from ....dialects import pd
from ....dialects.core.dtypes import INT32
from ....dialects.core.schema import Arguments, Schema
from ....dialects.core.tensor import Tensor
from .values import Value


def _of_rnn(results: list[Tensor], _: Arguments) -> list[Value]:
    """The state of its dropout lies between the output and the list of last states."""
    return [results[0], None, results[1:]]


def _of_lu(results: list[Tensor], _: Arguments) -> list[Value]:
    """LAPACK's `info`: the first place, counted from 1, at which the diagonal is 0, or else 0."""
    is_zero = pd.diagonal(results[0], 0, -2, -1) == 0
    leading = (pd.cumsum(is_zero, -1) == 0).sum(-1)
    return [*results, pd.where(pd.any(is_zero, -1), leading + 1, 0).astype(INT32)]


def _of_eigvalsh(results: list[Tensor], args: Arguments) -> list[Value]:
    """The eigenvectors are for its grad op."""
    return [*results, pd.eigh(args["x"], args["uplo"])[1]]


def _of_pyramid(results: list[Tensor], _: Arguments) -> list[Value]:
    levels = len(results) // 2
    return [results[:levels], results[levels:-1], results[-1]]


def _of_rotation(results: list[Tensor], args: Arguments) -> list[Value]:
    turned = iter(results)
    return [None if args.get(name) is None else next(turned) for name in ("q", "k", "v")]


REGROUPED: dict[Schema, Callable[[list[Tensor], Arguments], list[Value]]] = {
    pd.rnn: _of_rnn,
    pd.lu: _of_lu,
    pd.eigvalsh: _of_eigvalsh,
    pd.distribute_fpn_proposals: _of_pyramid,
    pd.fused_rotary_position_embedding: _of_rotation,
}
