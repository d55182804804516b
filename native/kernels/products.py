"""A matrix product as steps: copies where BLAS cannot read or write a view as it lies, and one call."""

from functools import partial
from typing import Any

import numpy as np

from ...dialects.core.dtypes import Array
from ..graph.views import View
from .blas import multiply_steps
from .regrouping import regroup, sum_terms
from .steps import Step, copying, on_arrays

Copies = dict[Any, View]  # of operands, for other products that group them in the same way


def product_steps(x: View, y: View, out: View, copies: Copies, threads: int) -> list[Step]:
    """`out` is `x @ y`, summed to its shape."""
    rank = max(len(x.shape), len(y.shape))
    x, y, out = (view.broadcast((1,) * (rank - len(view.shape)) + view.shape) for view in (x, y, out))
    if 0 in (*x.shape, *y.shape):
        return [on_arrays(lambda array: array.fill(0), out)]
    plan = regroup(x.shape, y.shape, out.shape)
    steps: list[Step] = []
    left = _readable(x.transposed(plan.x_order), plan.x_shape, steps, copies, threads)
    right = _readable(y.transposed(plan.y_order), plan.y_shape, steps, copies, threads)
    direct = out.transposed(np.argsort(plan.out_order).tolist())
    direct = None if plan.summed_after else _as_matrices(direct, plan.product_shape)
    product = direct or View.new(plan.product_shape, out.buffer.dtype)
    steps += multiply_steps(left, right, product, threads)
    terms = View.dense(product.buffer, plan.split_shape).transposed(plan.out_order)
    if plan.summed_after:
        steps.append(on_arrays(partial(_add_up, plan.summed_after), terms, out))
    elif not direct:
        steps.append(copying(terms, out, threads))
    return steps


def _add_up(axes: tuple[int, ...], terms: Array, out: Array) -> None:
    np.copyto(out, sum_terms(terms, axes))


def _as_matrices(view: View, shape: tuple[int, ...]) -> View | None:
    matrices: Any = view.reshaped(shape)
    for oriented in (matrices, matrices.mT) if matrices else ():
        (rows, columns), (pitch, step) = oriented.shape[-2:], oriented.strides[-2:]
        if (step == 1 or columns == 1) and (pitch >= columns or rows == 1):
            return matrices
    return None


def _readable(view: Any, shape: tuple[int, ...], steps: list[Step], copies: Copies, threads: int) -> View:
    if matrices := _as_matrices(view, shape):
        return matrices
    # The copy keeps the source's dense axis last, and BLAS undoes the transpose for free.
    ends = np.cumprod(view.shape[::-1]).tolist()
    split = len(view.shape) - 1 - ends.index(shape[-1])
    start = len(view.shape) - 1 - ends.index(shape[-1] * shape[-2])
    turned = start < split and view.shape[split - 1] > 1 and view.strides[split - 1] == 1
    if turned:
        view = view.transposed([*range(start), *range(split, len(view.shape)), *range(start, split)])
        shape = (*shape[:-2], shape[-1], shape[-2])
    key = view.buffer, view.offset, *view.runs()
    if key not in copies:
        copies[key] = View.new(view.shape, view.buffer.dtype)
        steps.append(copying(view, copies[key], threads))
    matrices = View.dense(copies[key].buffer, shape)
    return matrices.mT if turned else matrices
