"""Primitives in terms of other primitives, for a target that lacks them.

Each keeps the values at 0, at the infinities and at NaN. Its docstring says what it costs, for the op reference.
"""

from . import arithmetic, functions, indexing, movement, scans
from .registry import EXPANSIONS

__all__ = ["EXPANSIONS", "arithmetic", "functions", "indexing", "movement", "scans"]
