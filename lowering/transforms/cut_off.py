"""Explains gradients that are all zero because the program detaches everything."""

from collections.abc import Collection, Sequence
from warnings import warn

from ...dialects import pd
from ...dialects.core.schema import Step
from ...dialects.core.tape import active_tensors
from ...dialects.core.tensor import Tensor


def warn_if_cut_off(steps: Sequence[Step], wrt: Collection[Tensor], outputs: Collection[Tensor]) -> None:
    """Warns if the outputs depend on `wrt`, but only through `share_data`."""
    if not active_tensors(steps, wrt).isdisjoint(outputs):
        return
    reached = set(wrt)
    for call, results in steps:
        if (call.op.differentiable or call.op is pd.share_data) and not reached.isdisjoint(call.tensors()):
            reached.update(filter(call.op.carries_gradient, results))
    if not reached.isdisjoint(outputs):
        warn(
            "every gradient is zero: each path from wrt to the outputs passes through a detach or a stop_gradient "
            "(pd.share_data), as in a program that was saved under paddle.no_grad()",
            stacklevel=2,
        )
