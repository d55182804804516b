"""Paddle's tensors as NumPy arrays."""

import paddle

from ...dialects.core.dtypes import BFLOAT16, Array


def copied(tensor: paddle.Tensor) -> Array:
    """Paddle gives bfloat16 as uint16."""
    return tensor.numpy().view(BFLOAT16) if tensor.dtype == paddle.bfloat16 else tensor.numpy()
