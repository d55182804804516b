"""The rules, in modules named as their ops' are. A grad op with no rule is derived from its forward op's body."""

from . import (  # noqa: F401  # each fills the table
    activation,
    arithmetic,
    casts,
    control,
    factorizations,
    fourier,
    indexing,
    linalg,
    logic,
    loss,
    movement,
    normalization,
    ordering,
    reduction,
    sampling,
    scans,
    slicing,
    special,
    trigonometry,
    unary,
    windows,
)
from .registry import RULES

__all__ = ["RULES"]
