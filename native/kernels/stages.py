"""Which module serves each kind of stage."""

from ..graph.nodes import Depthwise, Node, Product, Sequential
from ..schedule.loops import FusedKernel
from . import depthwise, fused, sequences, winograd
from .launch import Launch, LaunchContext, Routine

_MODULES = {FusedKernel: fused, Product: winograd, Depthwise: depthwise, Sequential: sequences}


def routines(stage: Node) -> list[Routine]:
    """The shared kernels that it may launch, at any sizes."""
    if type(stage) in _MODULES:
        return list(_MODULES[type(stage)].routines(stage))
    return []


def launches(stage: Node, setting: LaunchContext) -> list[Launch]:
    return _MODULES[type(stage)].launches(stage, setting)
