"""The ops that reach linalg."""

from ...dialects import pd
from ...dialects.ir.signature import Signature
from ...lowering.decompose.target import PRIMITIVE, Target

CONVOLUTIONS = (pd.conv2d, pd.depthwise_conv2d)  # those that have named ops


def linalg_target(signature: Signature) -> Target:
    """What a program is decomposed for. It holds to any target that it was decomposed for."""
    recorded = Target.recorded(signature)
    whole = set(pd.with_grad_ops(CONVOLUTIONS))
    if signature.lacks:
        whole &= recorded.ops
    return recorded.changed(recorded.ops & PRIMITIVE.ops | whole)
