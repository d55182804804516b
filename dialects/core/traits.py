"""What an op declares about itself. Passes ask for these, and hold no lists of ops.

They are xDSL traits, so a user's own pass can ask too: `operation.has_trait(Elementwise)`.
"""

from xdsl.traits import OpTrait


class Primitive(OpTrait):
    """Back ends implement it. Its function gives only the result's type."""


class KeepsPrecision(OpTrait):
    """The products in its body and in its rule are not a layer's, so mixed precision leaves them in float32."""


class Library(Primitive, KeepsPrecision):
    """What a back end takes from LAPACK or an FFT library. It is not among the primitives, and may be refused."""


class Elementwise(OpTrait):
    """Each element of the result depends on the operands' elements at the same place."""


class Broadcasts(OpTrait):
    """Its operands broadcast, so what its rule returns is summed to each operand's shape."""


class KeepsHalves(OpTrait):
    """Its body and its rule take float16 and bfloat16 as they are. Those of other ops are given float32."""


class MovesData(KeepsHalves):
    """It copies elements and computes none, so it is exact in any dtype and cheap to repeat."""


class ProductOrGather(OpTrait):
    """It is a matrix product or a gather, or only wraps one. A loop can take a weight's gradient through it at once."""


class Multiplies(OpTrait):
    """It is a matrix product or a convolution of its two operands, which mixed precision rounds."""


class Exact(OpTrait):
    """It computes, but never rounds."""


class Accumulates(OpTrait):
    """Many elements can meet in one, so the order and the precision of the terms matter."""


class Costly(OpTrait):
    """An element takes many instructions, so it is worth keeping rather than computing again."""


class Random(OpTrait):
    """It draws numbers, from the stream that its `seed` names."""


class MayFail(OpTrait):
    """Some values of its operands are an error, such as an index that is out of range."""


class ShapeFromData(OpTrait):
    """The shape of its result depends on the values of its operands."""


class Generates(OpTrait):
    """It makes its result from attributes and sizes alone."""


class Constant(Generates):
    """Its attributes spell out its elements."""


class ReadsShapeOnly(Generates):
    """It reads no element of its operand, which therefore need not be kept for it."""


class HasBodies(OpTrait):
    """It has blocks, which it runs some number of times: a branch, a loop, or the grad op of one."""


class NoGradient(OpTrait):
    """It has no grad op. Gradients stop at it."""


class ReturnsStatistics(OpTrait):
    """Its results after the first are statistics, which stay in float32 where the first is a half."""
