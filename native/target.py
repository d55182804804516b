"""The ops that native code takes."""

from ..dialects import pd
from ..lowering.target import Target

NATIVE = Target(pd.PRIMITIVES)
