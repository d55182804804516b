"""What our own exports say by their names, and ONNX has no other way to say: their seed, and their updates."""

from collections.abc import Collection

from ..write.random import NO_SEED
from .records import Model, Stored


def is_ours(model: Model) -> bool:
    return model.proto.producer_name == "xdsl-paddle"


def seed_input(model: Model) -> Stored | None:
    """The optional input that stands for the seed of a call."""
    if not is_ours(model):
        return None
    scalars = (each for each in model.graph.stored if each.is_initializer and not each.array.ndim)
    return next((each for each in scalars if each.name.startswith("seed") and each.array.item() == NO_SEED), None)


def updates(model: Model, weights: Collection[str]) -> dict[int, str]:
    """The outputs that are the new values of weights, by position."""
    if not is_ours(model):
        return {}
    names = {f"{name}_new": name for name in weights}
    return {position: names[output] for position, output in enumerate(model.graph.outputs) if output in names}
