"""The weights file of `paddle.jit.save(combine_params=True)`, which can hold more than its program uses.

It has the weights of each saved method, and those of ops that the saver dropped. Like any other, it has no names.
"""

from collections.abc import Sequence
from glob import escape
from pathlib import Path

from ....dialects.core.dtypes import Array
from ....dialects.errors import need
from ....dialects.ir.signature import Argument
from ...files import read_text, reading
from ..json_form import read_json
from ..weights import read_tensors
from .importer import declared_arguments


def is_combined(path: Path) -> bool:
    return path.with_suffix(".meta").is_file()


def read_combined(path: Path, weights: Sequence[Argument]) -> dict[str, Array]:
    """Finds the weights by their types. The programs of the other methods, such as `m.encode.json`, place the rest."""
    known = {weight.name: weight for weight in weights}
    for method in sorted(path.parent.glob(f"{escape(path.stem)}.*.json")):
        with reading(method):
            arguments = declared_arguments(read_json(read_text(method)))
        known = {each.name: each for each in arguments if each.is_weight} | known
    ordered = [known[name] for name in sorted(known)]
    with reading(path):
        arrays = read_tensors(path)
        # If the earliest place at which a weight can be is also the latest, it is certain.
        earliest = _first_places(ordered, arrays)
        latest = {name: len(arrays) - 1 - place for name, place in _first_places(ordered[::-1], arrays[::-1]).items()}
        for weight in weights:
            need(
                earliest[weight.name] == latest[weight.name],
                f"it holds weights that the program does not use, and several could be {weight}; "
                "save it without combine_params",
            )
    return {weight.name: arrays[earliest[weight.name]] for weight in weights}


def _first_places(weights: Sequence[Argument], arrays: Sequence[Array]) -> dict[str, int]:
    remaining = enumerate(arrays)
    places: dict[str, int] = {}
    for weight in weights:
        fitting = (place for place, array in remaining if (array.shape, array.dtype) == (weight.shape, weight.dtype))
        places[weight.name] = next(fitting, -1)
        need(places[weight.name] >= 0, f"it holds no tensor for the parameter {weight}")
    return places
