"""The ops that reach JAX."""

from ...dialects import pd
from ...dialects.ir.signature import Signature
from ...lowering.decompose.target import PRIMITIVE, Target

CONVOLUTIONS = (pd.conv2d, pd.depthwise_conv2d, pd.conv3d)
TRANSPOSED = (pd.conv2d_transpose, pd.depthwise_conv2d_transpose, pd.conv3d_transpose)
POOLS = (pd.pool2d, pd.pool3d)
# XLA fuses other composites as well from their primitives.
_OPS = PRIMITIVE.ops | pd.with_grad_ops([*CONVOLUTIONS, *TRANSPOSED, *POOLS]).keys()


def jax_target(signature: Signature) -> Target:
    """Return what a program is decomposed for. It keeps to the dtypes of any target that it was decomposed for."""
    return Target(_OPS, signature.dtypes or None)
