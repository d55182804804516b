"""Which module serves each kind of stage."""

from ..graph.nodes import Depthwise, Node, Product, Sequential
from ..schedule.loops import Nest
from . import depthwise, fused, sequences, winograd
from .launch import Launch, Routine, Setting

_MODULES = {Nest: fused, Product: winograd, Depthwise: depthwise, Sequential: sequences}


def routines(stage: Node) -> list[Routine]:
    """The shared kernels that it may launch, at any sizes."""
    return list(_MODULES[type(stage)].routines(stage)) if type(stage) in _MODULES else []


def launches(stage: Node, setting: Setting) -> list[Launch]:
    return _MODULES[type(stage)].launches(stage, setting)
