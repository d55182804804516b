"""Running extremes, medians, modes, searches and distinct values. All of them come from sorting."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from ..core.dtypes import FLOAT64, INT32, INT64, DType, widened
from ..core.op import op
from ..core.params import Axes, Axis, Ints, wrap_axis
from ..core.tape import zeros_like
from ..core.tensor import Tensor
from ..core.traits import KeepsHalves, NoGradient
from ..errors import need
from . import reduction
from .arithmetic import maximum
from .constraints import as_float, replaced, require_at_most
from .control import emit_scan
from .indexing import index_add, index_select, nonzero, take_along_axis
from .logic import mirror, where
from .movement import concat, move_axis
from .ordering import argmax, argmin, argsort
from .ranges import positions
from .reduction import amax, as_rows, reduced
from .scans import cumsum, logcumsumexp
from .slicing import narrow, roll
from .sources import full
from .unary import floor

RANK_SPACING = 64.0  # exp(-64) is lost beside 1, so a log-sum-exp of ranks this far apart is their maximum


def _running_largest(x: Tensor, axis: int) -> Tensor:
    """For each place, the index of the largest element so far. Of tied ones it is the last, and NaN is largest."""
    order = argsort(x, axis)[1]
    ranks = argsort(order, axis)[1].astype(FLOAT64)
    best = floor(logcumsumexp(ranks * RANK_SPACING, axis) / RANK_SPACING + 0.5)
    return take_along_axis(order, best.astype(INT64), axis)


@op(KeepsHalves, results=["out", "indices"])
def cummax(x: Tensor, axis: Axis = -1, dtype: DType = INT64) -> tuple[Tensor, Tensor]:
    """The largest element so far along `axis`, and its index. Of tied ones the last is taken, and NaN wins."""
    indices = _running_largest(x, axis)
    return take_along_axis(x, indices, axis), indices.astype(dtype)


@op(KeepsHalves, results=["out", "indices"])
def cummin(x: Tensor, axis: Axis = -1, dtype: DType = INT64) -> tuple[Tensor, Tensor]:
    """As `cummax`, for the smallest element."""
    indices = _running_largest(mirror(x), axis)
    return take_along_axis(x, indices, axis), indices.astype(dtype)


def _at_index(x: Tensor, index: Tensor, axis: int, keepdim: bool) -> tuple[Tensor, Tensor]:
    shape = index.shape if keepdim else replaced(x.shape, axis)
    return take_along_axis(x, index, axis).reshape(shape), index.reshape(shape)


@op(KeepsHalves, results=["out", "indices"])
def max_with_index(
    x: Tensor, dim: Axis, keepdim: bool = False, flatten: Literal[False] = False
) -> tuple[Tensor, Tensor]:
    """The largest element along `dim`, and its index. Of tied ones, the first gets the gradient."""
    return _at_index(x, argmax(x, dim, True), dim, keepdim)


@op(KeepsHalves, results=["out", "indices"])
def min_with_index(
    x: Tensor, dim: Axis, keepdim: bool = False, flatten: Literal[False] = False
) -> tuple[Tensor, Tensor]:
    """As `max_with_index`, for the smallest element."""
    return _at_index(x, argmin(x, dim, True), dim, keepdim)


def _middle(x: Tensor, axes: Axes, keepdim: bool, mode: str, *, skips_nan: bool) -> tuple[Tensor, Tensor]:
    rows = as_rows(x, axes)
    shape = reduced(x.shape, axes, keepdim)
    require_at_most(1, rows.shape[-1])
    count = (rows == rows).sum(-1, keepdim=True)  # NaN sorts last, so `count` is also the place of the first one
    places = concat([maximum(count - 1, 0) // 2, count // 2], -1)
    if not skips_nan:
        places = where(count < rows.shape[-1], count, places)
    indices = take_along_axis(argsort(rows)[1], places, -1)
    pair = take_along_axis(rows, indices, -1)
    if mode == "min":
        return pair[..., 0].reshape(shape), indices[..., 0].reshape(shape)
    # `amax` finds each of the pair again, and shares its gradient among the elements that equal it.
    rows = as_float(rows)[..., None, :]
    pair = as_float(pair)
    pair = where(pair == pair, amax(where(rows == pair[..., None], rows, -math.inf), -1), pair)
    return (pair * 0.5).sum(-1).reshape(shape), indices.reshape([*shape, 2])


@op(results=["out", "indices"])
def median(
    x: Tensor, axis: Axes = (), keepdim: bool = True, mode: Literal["avg", "min"] = "avg"
) -> tuple[Tensor, Tensor]:
    """The mean of the two middle elements and both their indices, or with "min" the lower one. NaN wins.

    Elements that equal a middle one share its gradient, except with "min".
    """
    return _middle(x, axis, keepdim, mode, skips_nan=False)


@op(results=["out", "indices"])
def nanmedian(
    x: Tensor, axis: Axes = (), keepdim: bool = True, mode: Literal["avg", "min"] = "avg"
) -> tuple[Tensor, Tensor]:
    """The `median` of the elements that are not NaN."""
    return _middle(x, axis, keepdim, mode, skips_nan=True)


def _starts_run(x: Tensor, axis: int) -> Tensor:
    """Where an element differs from the one before it."""
    return (x != roll(x, 1, axis)) | (positions(x.shape[axis], axis, x.ndim) == 0)


@op(KeepsHalves, results=["out", "indices"])
def mode(x: Tensor, axis: Axis = -1, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    """The commonest value along `axis`, or the smallest of several, and the index of its last occurrence."""
    values, order = argsort(x, axis)
    run_start = _running_largest(_starts_run(values, axis).astype(INT64), axis)
    run_so_far = positions(x.shape[axis], axis, x.ndim) - run_start
    return _at_index(x, take_along_axis(order, argmax(run_so_far, axis, True), axis), axis, keepdim)


@op(NoGradient, KeepsHalves)
def searchsorted(sorted_sequence: Tensor, values: Tensor, out_int32: bool = False, right: bool = False) -> Tensor:
    """How many elements of each sorted row are less than each value, or with `right` not greater."""
    need(sorted_sequence.ndim, "it needs a sequence")
    if sorted_sequence.ndim == 1:
        rows = values.reshape([values.size])
    else:
        rows = values
    dtype = np.promote_types(widened(sorted_sequence.dtype), widened(values.dtype))
    # In a stable sort of both, a value lands after just the elements that it counts.
    sequence = sorted_sequence.astype(dtype)
    rows = rows.astype(dtype)
    length = sequence.shape[-1]
    count = rows.shape[-1]
    if right:
        order = argsort(concat([sequence, rows], -1))[1]
        is_element = order < length
        first_value = length
    else:
        order = argsort(concat([rows, sequence], -1))[1]
        is_element = order >= count
        first_value = 0
    passed = take_along_axis(cumsum(is_element, -1), argsort(order)[1], -1)
    found = narrow(passed, rows.ndim - 1, first_value, count)
    return found.reshape(values.shape).astype(INT32 if out_int32 else INT64)


def _runs(slices: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Along the first axis: where each run of equal slices starts, the run of each slice, and the runs' lengths."""
    starts = _starts_run(slices, 0)
    if slices.ndim > 1:
        starts = reduction.any(starts, range(1, slices.ndim)) | (positions(slices.shape[0]) == 0)
    first = nonzero(starts).reshape([-1])
    run = cumsum(starts) - 1
    return first, run, index_add(zeros_like(first), run, full(run.shape, 1, INT64))


def _as_slices(x: Tensor, axis: Ints) -> tuple[Tensor, int]:
    """`x` and the axis along which its slices lie. With none given, they are its elements."""
    need(len(axis) <= 1, "it takes one axis at most")
    if not axis:
        return x.reshape([x.size]), 0
    return x, wrap_axis(axis[0], x.ndim)


def _lexical_order(slices: Tensor) -> Tensor:
    """The order of the slices along the first axis: a stable sort by each of their elements, from the last."""
    if slices.ndim == 1:
        return argsort(slices)[1]

    def by_key(values: Sequence[Tensor]) -> list[Tensor]:
        order, key = values
        return [index_select(order, argsort(index_select(key, order))[1])]

    keys = slices.reshape([slices.shape[0], math.prod(slices.shape[1:])]).T
    return emit_scan(by_key, [positions(slices.shape[0])], [keys], reverse=True)[0]


@op(NoGradient, KeepsHalves, results=["out", "indices", "inverse", "counts"])
def unique(
    x: Tensor,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: Ints = (),
    dtype: DType = INT64,
    is_sorted: bool = True,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The distinct elements in order, where each first occurs, which one each element is, and how often each occurs.

    With `axis`, it is the slices along it that are compared. All four are always given.
    """
    x, along = _as_slices(x, axis)
    slices = move_axis(x, along, 0)
    order = _lexical_order(slices)
    first, run, counts = _runs(index_select(slices, order))
    indices = index_select(order, first)
    inverse = index_select(run, argsort(order)[1])
    return index_select(x, indices, along), indices.astype(dtype), inverse.astype(dtype), counts.astype(dtype)


@op(NoGradient, KeepsHalves, results=["out", "inverse", "counts"])
def unique_consecutive(
    x: Tensor, return_inverse: bool = False, return_counts: bool = False, axis: Ints = (), dtype: DType = INT64
) -> tuple[Tensor, Tensor, Tensor]:
    """One element, or slice along `axis`, for each run of equal ones; the run of each; and the runs' lengths."""
    x, along = _as_slices(x, axis)
    first, run, counts = _runs(move_axis(x, along, 0))
    return index_select(x, first, along), run.astype(dtype), counts.astype(dtype)
