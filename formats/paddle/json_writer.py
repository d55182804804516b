"""Writes records as the `.json` program that `paddle.jit.load` reads."""

import json
from collections.abc import Iterable
from contextlib import suppress
from hashlib import sha256
from itertools import count
from math import isinf
from typing import NamedTuple

import numpy as np

from ...dialects.errors import need
from .json_form import DIALECTS, NEWEST_VERSION, Json
from .records import NOTES, Record, Region, Result

SOURCE = "xdsl_paddle_source"


class TensorArray(Result):
    """A list of tensors, each of this type."""


class IntArray(tuple[int, ...]):
    """An attribute of Paddle's kind for shapes. Any other sequence is written as an array of attributes."""


class Place(NamedTuple):
    kind: int
    device: int = 0
    name: str = ""


ANYWHERE = Place(0)
ON_CPU = Place(1)
_KINDS = {
    bool: "0.a_bool",
    int: "0.a_i32",
    float: "0.a_f64",
    str: "0.a_str",
    IntArray: "1.a_intarray",
    Place: "1.a_place",
}


def write_json(records: Iterable[Record], notes: Json, source: str | None = None) -> str:
    """The reverse of `read_json`. An attribute that is an `int` or a `float` is written as an int32 or a float64."""
    document = {
        "base_code": {"magic": "pir", "trainable": True, "version": NEWEST_VERSION},
        "program": {"regions": [_Document().region(Region([], list(records)))]},
        NOTES: notes,  # a key that Paddle does not read
    }
    if source is not None:
        document[SOURCE] = {"text": source, "digest": _digest(document["program"])}
    return json.dumps(document, separators=(",", ":"), allow_nan=False) + "\n"


def written_source(text: str) -> str | None:
    """The MLIR that a file was written from, if it holds that and its program has not been changed since."""
    if f'"{SOURCE}"' in text:
        with suppress(ValueError, LookupError, TypeError, RecursionError):  # which the importer then explains
            document = json.loads(text)
            if document[SOURCE]["digest"] == _digest(document["program"]):
                return str(document[SOURCE]["text"])
    return None


def _digest(program: Json) -> str:
    return sha256(json.dumps(program, sort_keys=True).encode()).hexdigest()


class _Document:
    def __init__(self) -> None:
        self.types: dict[int | None, Json] = {}
        self.numbers = count()

    def region(self, region: Region) -> Json:
        number = next(self.numbers)
        arguments = [{"#": each.id, "TT": self._type(each, [])} for each in region.arguments]
        block = {"#": f"block_{number}", "args": arguments, "ops": list(map(self._op, region.records))}
        return {"#": f"region_{number}", "blocks": [block]}

    def _type(self, result: Result, operands: list[int | None]) -> Json:
        element = {"#": f"0.t_{result.element}"}
        if result.omitted:
            written = {"#": "NULL"}
        elif isinstance(result, TensorArray):
            written = {"#": "1.t_dense_tensor_array", "D": [element, result.shape, "NCHW"]}
        elif result.shape is None:
            written = {"#": "0.t_vec", "D": [self.types[id] for id in operands]}
        else:
            written = {"#": "0.t_dtensor", "D": [element, result.shape, "NCHW", [], 0]}
        self.types[result.id] = written
        return written

    def _op(self, record: Record) -> Json:
        results = [{"%": result.id, "TT": self._type(result, record.operands)} for result in record.results]
        stopped = [result.stop_gradient for result in record.results]
        if record.name == "builtin.parameter":
            name = record.attributes["name"]
            flags = [1, int(stopped[0]), int(not stopped[0])]
            return {"#": "p", "A": [0, 1, 1, name], "DA": [], "O": results[0], "OA": flags, "QA": []}
        dialect, _, name = record.name.partition(".")
        number = next(number for number, known in DIALECTS.items() if known == dialect)
        written = {
            "#": f"{number}.{name}",
            "A": [{"N": key, "AT": _written_value(value)} for key, value in record.attributes.items()],
            "I": [{"%": id or 0} for id in record.operands],
            "O": results,
            "OA": [{"N": "stop_gradient", "AT": _written_value(stopped)}],
        }
        if record.regions:
            written["regions"] = list(map(self.region, record.regions))
        return written


def _written_value(value: Json) -> Json:
    if value is None or isinstance(value, np.dtype):
        return {"#": "1.a_dtype", "D": "Undefined(ALL_DTYPE)" if value is None else str(value)}
    if type(value) in (list, tuple):
        return {"#": "0.a_array", "D": list(map(_written_value, value))}
    if isinstance(value, np.integer):
        return {"#": "0.a_i64", "D": int(value)}
    if type(value) is np.float32:
        return _written_value(float(value)) | {"#": "0.a_f32"}
    if type(value) is float and isinf(value):
        return {"#": "0.a_f64", "VD": "INF" if value > 0 else "-INF"}
    need(
        type(value) is not int or -(2**31) <= value < 2**31, f"{value} does not fit the 32 bits that Paddle has for it"
    )
    return {"#": _KINDS[type(value)], "D": value}
