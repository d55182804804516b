"""A NumPy kernel for each primitive, in core form. The op's function has checked the shapes and dtypes."""

from . import elementwise, indexing, library, movement, reductions, sources
from .registry import KERNELS, run_kernel

__all__ = ["KERNELS", "elementwise", "indexing", "library", "movement", "reductions", "run_kernel", "sources"]
