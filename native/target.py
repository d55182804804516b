"""The ops that native code takes."""

from ..lowering.target import PRIMITIVE

# Convolution and attention are found again in the primitives, so a program that arrives decomposed is as fast.
NATIVE = PRIMITIVE
