"""The readers of ONNX's ops, by family. Importing one enters its readers in `READERS`."""

from . import (
    control,
    elementwise,
    indexing,
    layers,
    movement,
    recurrent,
    reductions,
    resizing,
    signal,
    sources,
    windows,
)

__all__ = [
    "control",
    "elementwise",
    "indexing",
    "layers",
    "movement",
    "recurrent",
    "reductions",
    "resizing",
    "signal",
    "sources",
    "windows",
]
