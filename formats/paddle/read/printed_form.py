"""Reads what `print(program)` shows in Paddle: one op on each line, as in

    (%3) = "pd_op.add" (%0, %1) {stop_gradient:[false]} : (tensor<-1x4xf32>, tensor<4xf32>) -> tensor<-1x4xf32>

That form has no weights, rounds its floats, and need not name its outputs.
"""

import math
import re
import warnings
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from typing import cast

from ....dialects.core.schema import Arguments, flatten
from ....dialects.errors import Error, error_prefix, need, printable
from ..records import Record, Region, Result, all_records

_START = re.compile(r'\s*+(?:\{\s*+)*+(?:\^kw:|\([%\d, ]*+\) *= *"\w+\.\w+")')
_KEYWORD = re.compile(r"%kwarg_(?P<name>\S+) \{.*\}")
_WHILE = re.compile(
    r'\((?P<results>[^()]*+)\) = "pd_op\.while" \(cond=(?P<condition>%\S+), inputs=(?P<operands>[^()]*+)\) \{'
)
_STRING = r'"(?:[^"\\]|\\.)*+"'
_OP = re.compile(
    rf"""\((?P<results>[^()]*+)\) \s*=\s* "(?P<name>[\w.]++)" \s* \((?P<operands>[^()]*+)\) \s*
    \{{ (?P<attributes>(?:{_STRING}|[^"{{}}])*+) \}} \s*
    (?: : \s* \((?P<operand_types>[^()]*+)\) \s* )? (?: -> (?P<types>.*) | \{{ )""",
    re.VERBOSE,
)
_TOKEN = re.compile(rf"{_STRING}|Place\([^()]*+\)|[^\s,:\[\]\"]++|\S")
_TYPE = re.compile(
    r"<<NULL TYPE>>|vec\[[^\[\]]*+\]|pd_op\.tensor_array<[^<>]*+>"
    r"|tensor<(?P<dims>(?:-?\d{1,19}x)*+)(?P<element>\w++)>|[^\s,]++"
)
_NUMBER = re.compile(r"-?(?:\d++(?:\.\d*+)?(?:e[-+]\d++)?|inf|nan)")
_WORDS = {"true": True, "false": False, "Undefined": None}
_ELEMENTS = {"b": "bool", "u8": "ui8"}
_NOTES = {"comp_op_name", "origin_id"}  # which op this one came from
_OUTPUTS = {"pd_op.fetch", "builtin.shadow_output"}
_CUT_SHORT = "its braces do not match, so the text may be cut short"
_REMEDY = "load the .json from paddle.jit.save instead"


def is_printed(text: str) -> bool:
    return _START.match(text) is not None


def read_printed(text: str) -> list[Record]:
    records = _Reader(text).program()
    _report_rounding(records)
    if any(record.name in _OUTPUTS for record in records):
        return records
    return [*records, *guess_outputs(records)]


class _Reader:
    """Block arguments, such as `%arg_0` and `%kwarg_x`, get negative ids. Their types show where they are used."""

    def __init__(self, text: str):
        numbered = enumerate(map(str.strip, text.split("\n")), 1)
        self.lines = deque((number, line) for number, line in numbered if line)
        self.ids: dict[str, int] = {}
        self.types: dict[int | None, re.Match[str]] = {}

    def program(self) -> list[Record]:
        depth = 0
        while self._skip("{"):
            depth += 1
        keywords = self._keywords() if self._skip("^kw:") else {}
        records = self._block()
        need(all(self._skip("}") for _ in range(depth)), _CUT_SHORT)
        if self.lines:
            raise Error(f"line {self.lines[0][0]}: there is more text after the program's end")
        inputs = [(name, _result(id, self.types[id], False)) for name, id in keywords.items() if id in self.types]
        return [*(Record("pd_op.data", [], [result], {"name": name}) for name, result in inputs), *records]

    def _skip(self, line: str) -> bool:
        if found := bool(self.lines) and self.lines[0][1] == line:
            self.lines.popleft()
        return found

    def _argument(self, name: str) -> int:
        self.ids[name] = min(self.ids.values(), default=0) - 1
        return self.ids[name]

    def _keywords(self) -> dict[str, int]:
        keywords: dict[str, int] = {}
        while self.lines and (match := _KEYWORD.fullmatch(self.lines[0][1])):
            keywords[match["name"]] = self._argument(f"%kwarg_{match['name']}")
            self.lines.popleft()
        return keywords

    def _block(self) -> list[Record]:
        records: list[Record] = []
        while self.lines and not self.lines[0][1].startswith("}"):
            number, line = self.lines.popleft()
            with error_prefix(f"line {number}"):
                record = self._record(line)
            if line.endswith("{"):
                record = self._with_regions(record)
            records.append(record)
        return records

    def _with_regions(self, record: Record) -> Record:
        arguments: list[Result] = []
        if self.lines and self.lines[0][1].startswith("^"):
            arguments = [Result(self._argument(name)) for name in re.findall(r"%\w+", self.lines.popleft()[1])]
        regions = [Region(arguments, self._block())]
        if self._skip("} else {"):
            regions.append(Region([], self._block()))
        need(self._skip("}"), _CUT_SHORT)
        return replace(record, regions=regions)

    def _record(self, line: str) -> Record:
        if loop := _WHILE.fullmatch(line):  # which shows no types
            operands = self._ids(f"{loop['condition']}, {loop['operands']}".rstrip(", "))
            return Record("pd_op.while", operands, [Result(id or 0) for id in self._ids(loop["results"])])
        if not (op := _OP.fullmatch(line)):
            raise Error(f"`{printable(line, 80)}` is not a whole op; it may be cut short or wrapped")
        attributes = _attributes(op["attributes"])
        operands = self._ids(op["operands"])
        self.types.update(zip(operands, _TYPE.finditer(op["operand_types"] or ""), strict=False))
        ids = self._ids(op["results"])
        types = list(_TYPE.finditer((op["types"] or "").removesuffix("{")))
        need(len(ids) == len(types) and None not in ids, f"{op['name']} has {len(ids)} results and {len(types)} types")
        flags = attributes.get("stop_gradient", [])
        need(type(flags) is list, "stop_gradient must be a list")
        results = list(map(_result, cast(list[int], ids), types, [*flags, *[False] * len(ids)]))
        marks = attributes.get("persistable")
        results = [replace(result, is_marked=type(marks) is list and marks[:1] == [False]) for result in results]
        if op["name"] == "builtin.parameter":
            attributes = {
                "name": attributes.get("parameter_name"),
                "trainable": attributes.get("trainable") != [False] and flags != [True],
                "persistable": attributes.get("persistable") != [False],
            }
        elif op["name"] == "pd_op.data":
            attributes["persistable"] = attributes.get("persistable") == [True]
        return Record(op["name"], operands, results, attributes)

    def _ids(self, text: str) -> list[int | None]:
        if text.strip():
            return [self._id(word.strip()) for word in text.split(",")]
        return []

    def _id(self, word: str) -> int | None:
        if word == "<<NULL VALUE>>":
            return None
        need(word in self.ids or re.fullmatch(r"%\d{1,18}", word), f"{word:.40} is not a value that the text defines")
        if word in self.ids:
            return self.ids[word]
        return int(word[1:])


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
    for record in all_records(records):
        is_integer = any(result.element.startswith(("i", "ui")) for result in record.results[:1])
        for name, value in record.attributes.items():
            for number in (item for item in flatten([value]) if type(item) is float and math.isfinite(item)):
                place = f"{name} {number:g} of {record.name}"
                need(not is_integer or abs(number) < 1e6, f"Paddle prints six digits of the integer {place}; {_REMEDY}")
                if float(f"{number:.4g}") != number:
                    doubtful.append(place)
    if doubtful:
        if doubtful[1:]:
            which = f"{doubtful[0]}, and {len(doubtful) - 1} more,"
        else:
            which = doubtful[0]
        warnings.warn(f"Paddle prints six digits, so {printable(which)} may be rounded; {_REMEDY}", stacklevel=2)


def guess_outputs(records: list[Record]) -> list[Record]:
    """The gradients that nothing uses, and the first result of each other op that nothing uses."""
    used = {id for record in all_records(records) for id in record.operands}
    ids: list[int] = []
    for record in records:
        if record.name.endswith("_grad"):
            candidates = record.results
        elif record.operands and used.isdisjoint(result.id for result in record.results):
            candidates = record.results[:1]
        else:
            continue
        ids += [result.id for result in candidates if result.shape is not None and result.id not in used]
    if ids:
        listing = printable(", ".join(f"%{id}" for id in ids))
        warnings.warn(f"the text fetches nothing, so the outputs are the unused values: {listing}", stacklevel=2)
    return [Record("builtin.shadow_output", [id], []) for id in ids]
