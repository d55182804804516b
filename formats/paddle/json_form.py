"""The `.json` program that `paddle.jit.save` writes and `paddle.jit.load` reads."""

import json
from collections.abc import Iterable
from math import isinf
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ...dialects.core.schema import Arguments
from ...dialects.errors import Error, need
from .records import NOTES, Record, Region, Result

Json: TypeAlias = Any  # what `json` reads and writes
NEWEST_VERSION = 4
_DIALECTS = {"0": "builtin", "1": "pd_op", "2": "cf", "3": "custom_op", "4": "dist_op"}
_NOT_FINITE = {"INF": "inf", "-INF": "-inf", "NaN": "nan"}
_PLAIN = {f"0.a_{kind}" for kind in ("bool", "i32", "i64", "str")} | {"1.a_intarray", "1.a_place"}


class IntArray(tuple[int, ...]):
    """An attribute of Paddle's kind for shapes. Any other sequence is written as an array of attributes."""


class Place(NamedTuple):
    kind: int
    device: int = 0
    name: str = ""


ANYWHERE, ON_CPU = Place(0), Place(1)
_KINDS = {
    bool: "0.a_bool",
    int: "0.a_i32",
    float: "0.a_f64",
    str: "0.a_str",
    IntArray: "1.a_intarray",
    Place: "1.a_place",
}


def read_json(text: str) -> list[Record]:
    try:
        document = json.loads(text)
    except RecursionError:
        raise Error("it is nested too deeply to be a Paddle program") from None
    except ValueError as error:
        raise Error(f"it is not valid JSON, and may be cut short: {error}") from None
    header = document.get("base_code") if isinstance(document, dict) else None
    need(isinstance(header, dict) and header.get("magic") == "pir", "it is JSON, but not a program that Paddle saved")
    place = "the program"
    try:
        version = document["base_code"]["version"]
        known = version in range(1, NEWEST_VERSION + 1)
        need(known, f"its format version is {version!r:.20}, and versions 1 to {NEWEST_VERSION} can be read")
        (region,) = document["program"]["regions"]
        (block,) = region["blocks"]
        records: list[Record] = []
        for index, op in enumerate(block["ops"]):
            place = f"op {index}"
            records.append(_parameter(op) if op["#"] == "p" else _record(op))
        if NOTES in document:
            place = NOTES
            records.append(Record(NOTES, [], [], _expect(dict, document[NOTES])))
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError, RecursionError) as error:
        raise Error(f"{place} is damaged ({type(error).__name__}: {error!s:.80})") from None
    return records


def _expect(kind: type, value: Json) -> Json:
    if type(value) is not kind:
        raise TypeError(f"expected {kind.__name__}, found {type(value).__name__}")
    return value


def _parameter(op: Json) -> Record:
    persistable, stop_gradient, trainable = op.get("OA", (1, 0, 1))
    is_trainable = bool(trainable and not stop_gradient)
    attributes = {"name": _expect(str, op["A"][3]), "trainable": is_trainable, "persistable": bool(persistable)}
    return Record("builtin.parameter", [], [_result(op["O"], bool(stop_gradient))], attributes)


def _record(op: Json) -> Record:
    dialect, _, name = op["#"].partition(".")
    name = f"{_DIALECTS.get(dialect, dialect)}.{name}"
    marks = _attributes(name, op.get("OA", []))
    flags = [*marks.get("stop_gradient", []), *[False] * len(op["O"])]
    results = [_result(result, bool(flag)) for result, flag in zip(op["O"], flags, strict=False)]
    operands = [_expect(int, operand["%"]) or None for operand in op["I"]]
    attributes = _attributes(name, op.get("A", []))
    if name == "pd_op.data" and marks.get("persistable") == [True]:
        attributes["persistable"] = True
    return Record(name, operands, results, attributes, list(map(_region, op.get("regions", []))))


def _region(region: Json) -> Region:
    if not region["blocks"]:  # an `if` with no `else`
        return Region([], [])
    (block,) = region["blocks"]
    arguments = [_result({"%": argument["#"], "TT": argument["TT"]}, False) for argument in block["args"]]
    return Region(arguments, list(map(_record, block["ops"])))


def _result(result: Json, stop_gradient: bool) -> Result:
    id, type = _expect(int, result["%"]), result["TT"]
    if type["#"] != "0.t_dtensor":
        return Result(id, omitted=type["#"] == "NULL", stop_gradient=stop_gradient)
    element, dims = type["D"][:2]
    shape = tuple(_expect(int, dim) for dim in dims)
    return Result(id, shape, element["#"].removeprefix("0.t_"), stop_gradient=stop_gradient)


def _attributes(op: str, entries: Json) -> Arguments:
    return {_expect(str, entry["N"]): _value(op, entry["AT"]) for entry in entries}


def _value(op: str, attribute: Json) -> Json:
    kind = attribute["#"]
    if "VD" in attribute:
        return float(_NOT_FINITE[attribute["VD"]])
    if kind == "0.a_array":
        return [_value(op, item) for item in attribute["D"]]
    if kind == "1.a_dtype":
        return None if attribute["D"].startswith("Undefined") else attribute["D"]
    if kind == "1.a_scalar":
        dtype, value = attribute["D"]
        return _as_float(value) if "float" in dtype else value
    if kind in ("0.a_f32", "0.a_f64"):
        return _as_float(attribute["D"])
    need(kind in _PLAIN, f"{op} has an attribute of the kind {kind!r:.40}, which is not supported")
    return attribute["D"]


def _as_float(value: Json) -> Json:
    """Some pretty-printers write 1.0 as 1."""
    return float(value) if type(value) is int else value


def write_json(records: Iterable[Record]) -> str:
    """The reverse of `read_json`. An attribute that is an `int` is written in 32 bits, and an `np.int64` in 64."""
    ops: list[Json] = []
    types: dict[int | None, Json] = {}
    document: Arguments = {
        "base_code": {"magic": "pir", "trainable": True, "version": NEWEST_VERSION},
        "program": {"regions": [{"#": "region_0", "blocks": [{"#": "block_0", "args": [], "ops": ops}]}]},
    }
    for record in records:
        if record.name == NOTES:  # a key that Paddle does not read
            document[NOTES] = record.attributes
            continue
        for result in record.results:
            types[result.id] = (
                {"#": "0.t_vec", "D": [types[id] for id in record.operands]}
                if result.shape is None
                else {"#": "0.t_dtensor", "D": [{"#": f"0.t_{result.element}"}, result.shape, "NCHW", [], 0]}
            )
        ops.append(_written_op(record, [{"%": result.id, "TT": types[result.id]} for result in record.results]))
    return json.dumps(document, separators=(",", ":"), allow_nan=False) + "\n"


def _written_op(record: Record, results: list[Json]) -> Json:
    stopped = [result.stop_gradient for result in record.results]
    if record.name == "builtin.parameter":
        name, flags = record.attributes["name"], [1, int(stopped[0]), int(not stopped[0])]
        return {"#": "p", "A": [0, 1, 1, name], "DA": [], "O": results[0], "OA": flags, "QA": []}
    dialect, _, name = record.name.partition(".")
    number = next(number for number, known in _DIALECTS.items() if known == dialect)
    return {
        "#": f"{number}.{name}",
        "A": [{"N": key, "AT": _written_value(value)} for key, value in record.attributes.items()],
        "I": [{"%": id} for id in record.operands],
        "O": results,
        "OA": [{"N": "stop_gradient", "AT": _written_value(stopped)}],
    }


def _written_value(value: Json) -> Json:
    if value is None or isinstance(value, np.dtype):
        return {"#": "1.a_dtype", "D": "Undefined(ALL_DTYPE)" if value is None else str(value)}
    if type(value) in (list, tuple):
        return {"#": "0.a_array", "D": list(map(_written_value, value))}
    if isinstance(value, np.integer):
        return {"#": "0.a_i64", "D": int(value)}
    if type(value) is float and isinf(value):
        return {"#": "0.a_f64", "VD": "INF" if value > 0 else "-INF"}
    need(
        type(value) is not int or -(2**31) <= value < 2**31, f"{value} does not fit the 32 bits that Paddle has for it"
    )
    return {"#": _KINDS[type(value)], "D": value}
