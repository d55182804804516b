"""Reads what `print(program)` shows in Paddle: one op on each line, as in

    (%3) = "pd_op.add" (%0, %1) {stop_gradient:[false]} : (tensor<-1x4xf32>, tensor<4xf32>) -> tensor<-1x4xf32>

That form has no weights, rounds its floats, and need not name its outputs.
"""

import math
import re
import warnings
from collections.abc import Iterator
from typing import cast

from ...dialects.core.schema import Arguments, flatten
from ...dialects.errors import Error, need, plain, within
from .records import Record, Result

_START = re.compile(r'\s*+(?:\{\s*+)*+\([%\d, ]*+\) *= *"\w+\.\w+"')
_STRING = r'"(?:[^"\\]|\\.)*+"'
_OP = re.compile(
    rf"""\((?P<results>[^()]*+)\) \s*=\s* "(?P<name>[\w.]++)" \s* \((?P<operands>[^()]*+)\) \s*
    \{{ (?P<attributes>(?:{_STRING}|[^"{{}}])*+) \}} \s* : \s* \([^()]*+\) \s* -> (?P<types>.*)""",
    re.VERBOSE,
)
_TOKEN = re.compile(rf"{_STRING}|Place\([^()]*+\)|[^\s,:\[\]\"]++|\S")
_TYPE = re.compile(r"<<NULL TYPE>>|vec\[[^\[\]]*+\]|tensor<(?P<dims>(?:-?\d{1,19}x)*+)(?P<element>\w++)>|[^\s,]++")
_NUMBER = re.compile(r"-?(?:\d++(?:\.\d*+)?(?:e[-+]\d++)?|inf|nan)")
_WORDS = {"true": True, "false": False, "Undefined": None}
_ELEMENTS = {"b": "bool", "u8": "ui8"}
_NOTES = {"comp_op_name", "origin_id"}  # which op this one came from
_OUTPUTS = {"pd_op.fetch", "builtin.shadow_output"}
_REMEDY = "load the .json from paddle.jit.save instead"


def is_printed(text: str) -> bool:
    return _START.match(text) is not None


def read_printed(text: str) -> list[Record]:
    records: list[Record] = []
    depth, ended = 0, False
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if line.endswith("{") and (name := re.search(r'"([\w.]+)"', line)):
            return [*records, Record(name[1], [], [])]  # an op with regions, which the importer refuses by name
        depth += (line == "{") - (line == "}")
        ended |= line == "}" and not depth
        if line not in ("", "{", "}"):
            with within(f"line {number}"):
                need(not ended, "there is more text after the program's end")
                records.append(_record(line))
    need(depth == 0, "its braces do not match, so the text may be cut short")
    _report_rounding(records)
    return records if any(record.name in _OUTPUTS for record in records) else [*records, *_guess_outputs(records)]


def _record(line: str) -> Record:
    if not (op := _OP.fullmatch(line)):
        raise Error(f"`{plain(line, 80)}` is not a whole op; it may be cut short or wrapped")
    attributes = _attributes(op["attributes"])
    ids, types = _ids(op["results"]), list(_TYPE.finditer(op["types"]))
    need(len(ids) == len(types) and None not in ids, f"{op['name']} has {len(ids)} results and {len(types)} types")
    flags = attributes.get("stop_gradient", [])
    need(type(flags) is list, "stop_gradient must be a list")
    results = list(map(_result, cast(list[int], ids), types, [*flags, *[False] * len(ids)]))
    if op["name"] == "builtin.parameter":
        trainable = attributes.get("trainable") != [False] and flags != [True]
        attributes = {"name": attributes.get("parameter_name"), "trainable": trainable}
    return Record(op["name"], _ids(op["operands"]), results, attributes)


def _ids(text: str) -> list[int | None]:
    words = [word.strip() for word in text.split(",")] if text.strip() else []
    for word in words:
        need(re.fullmatch(r"%\d{1,18}|<<NULL VALUE>>", word), f"{word:.40} is not a value that the text defines")
    return [int(word[1:]) if word[0] == "%" else None for word in words]


def _result(id: int, type: re.Match[str], stop_gradient: object) -> Result:
    if element := type["element"]:
        shape = tuple(map(int, type["dims"].split("x")[:-1]))
        return Result(id, shape, _ELEMENTS.get(element, element), stop_gradient=bool(stop_gradient))
    need(not type[0].startswith("tensor"), f"{type[0]:.40} is not a whole type; the line may be cut short")
    return Result(id, omitted=type[0] == "<<NULL TYPE>>", stop_gradient=bool(stop_gradient))


def _attributes(text: str) -> Arguments:
    tokens = iter([*_TOKEN.findall(text), ","] if text.strip() else ())
    attributes: Arguments = {}
    for name in tokens:
        need(next(tokens, "") == ":" and name not in attributes, f"the attributes are damaged near {name:.40}")
        attributes[name] = _value(next(tokens, ""), tokens)
        need(next(tokens, "") == ",", f"the attribute {name:.40} is damaged")
    return {name: value for name, value in attributes.items() if name not in _NOTES}


def _value(token: str, rest: Iterator[str]) -> object:
    if token == "[":
        return [_value(item, rest) for item in iter(lambda: next(rest, ""), "]") if item != ","]
    if re.fullmatch(_STRING, token):
        return re.sub(r"\\(.)", lambda match: {"n": "\n", "t": "\t"}.get(match[1], match[1]), token[1:-1])
    if re.fullmatch(r"0|-?[1-9]\d{0,18}", token):
        return int(token)
    if _NUMBER.fullmatch(token):
        return float(token)
    need(re.fullmatch(r"[A-Za-z]\w*|Place\(.*\)", token), f"the text does not give a value, but {token!r:.40}")
    return _WORDS.get(token, token)


def _report_rounding(records: list[Record]) -> None:
    """An integer that is slightly wrong is an error, and a float a warning."""
    doubtful: list[str] = []
    for record in records:
        is_integer = any(result.element.startswith(("i", "ui")) for result in record.results[:1])
        for name, value in record.attributes.items():
            for number in (item for item in flatten([value]) if type(item) is float and math.isfinite(item)):
                place = f"{name} {number:g} of {record.name}"
                need(not is_integer or abs(number) < 1e6, f"Paddle prints six digits of the integer {place}; {_REMEDY}")
                if float(f"{number:.4g}") != number:
                    doubtful.append(place)
    if doubtful:
        which = f"{doubtful[0]}, and {len(doubtful) - 1} more," if doubtful[1:] else doubtful[0]
        warnings.warn(f"Paddle prints six digits, so {plain(which)} may be rounded; {_REMEDY}", stacklevel=2)


def _guess_outputs(records: list[Record]) -> list[Record]:
    """The gradients that nothing uses, and the first result of each other op that nothing uses."""
    used = {id for record in records for id in record.operands}
    ids = [
        result.id
        for record in records
        if record.operands and (record.name.endswith("_grad") or used.isdisjoint(r.id for r in record.results))
        for result in record.results[: None if record.name.endswith("_grad") else 1]
        if result.shape is not None and result.id not in used
    ]
    if ids:
        listing = plain(", ".join(f"%{id}" for id in ids))
        warnings.warn(f"the text fetches nothing, so the outputs are the unused values: {listing}", stacklevel=2)
    return [Record("builtin.shadow_output", [id], []) for id in ids]
