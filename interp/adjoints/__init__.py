"""Grad ops on NumPy, written apart from their rules so that agreement between the two is evidence.

There is one for each primitive, and one for each op whose grad op does not receive its input. Every other grad op
sweeps back through its forward body. Here an operand that is needed for its shape alone is a tuple.
"""

from . import elementwise, indexing, library, movement, reductions
from .registry import ADJOINTS

__all__ = ["ADJOINTS", "elementwise", "indexing", "library", "movement", "reductions"]
