"""The `.json` program that `paddle.jit.save` writes."""

import json
from dataclasses import replace
from typing import Any, TypeAlias

from ...dialects.core.schema import Arguments
from ...dialects.errors import Error, need
from .records import NOTES, Record, Region, Result

Json: TypeAlias = Any  # what `json` reads and writes
NEWEST_VERSION = 4
DIALECTS = {"0": "builtin", "1": "pd_op", "2": "cf", "3": "custom_op", "4": "dist_op"}
_NOT_FINITE = {"INF": "inf", "-INF": "-inf", "NaN": "nan"}
_PLAIN = {f"0.a_{kind}" for kind in ("bool", "i32", "i64", "str")} | {"1.a_intarray", "1.a_place"}


def read_json(text: str) -> list[Record]:
    try:
        document = json.loads(text)
    except RecursionError:
        raise Error("it is nested too deeply to be a Paddle program") from None
    except ValueError as error:
        raise Error(f"it is not valid JSON, and may be cut short: {error}") from None
    if isinstance(document, dict):
        header = document.get("base_code")
    else:
        header = None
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
    name = f"{DIALECTS.get(dialect, dialect)}.{name}"
    marks = _attributes(name, op.get("OA", []))
    flags = [*marks.get("stop_gradient", []), *[False] * len(op["O"])]
    results = [_result(result, bool(flag)) for result, flag in zip(op["O"], flags, strict=False)]
    results = [replace(result, is_marked=marks.get("persistable", [])[:1] == [False]) for result in results]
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
    id = _expect(int, result["%"])
    type = result["TT"]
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
        if attribute["D"].startswith("Undefined"):
            return None
        return attribute["D"]
    if kind == "1.a_scalar":
        dtype, value = attribute["D"]
        if "float" not in dtype:
            return value
        return _as_float(value)
    if kind in ("0.a_f32", "0.a_f64"):
        return _as_float(attribute["D"])
    need(kind in _PLAIN, f"{op} has an attribute of the kind {kind!r:.40}, which is not supported")
    return attribute["D"]


def _as_float(value: Json) -> Json:
    """Some pretty-printers write 1.0 as 1."""
    if type(value) is not int:
        return value
    return float(value)
