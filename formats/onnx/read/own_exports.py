"""What our own exports say, and ONNX has no standard way to say: their seed, their buffers and their updates."""

import json
from collections.abc import Collection

from ....dialects.errors import Error
from ..write.model import BUFFERS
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


def buffers(model: Model) -> list[str]:
    metadata = {entry.key: entry.value for entry in model.proto.metadata_props if is_ours(model)}
    try:
        return list(map(str, json.loads(metadata.get(BUFFERS, "[]"))))
    except (ValueError, TypeError, RecursionError):
        raise Error(f"the model's metadata {BUFFERS!r} is not a JSON list of names") from None


def updates(model: Model, weights: Collection[str]) -> dict[int, str]:
    """The outputs that are the new values of weights, by position."""
    if not is_ours(model):
        return {}
    names = {f"{name}_new": name for name in weights}
    return {position: names[output] for position, output in enumerate(model.graph.outputs) if output in names}
