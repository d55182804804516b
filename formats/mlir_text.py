"""Reads `pd` IR text."""

import re
from collections.abc import Mapping, Sequence
from math import prod

from xdsl.context import Context
from xdsl.dialects import get_all_dialects
from xdsl.dialects.builtin import UNKNOWN_LOC, Builtin, ModuleOp
from xdsl.dialects.func import Func
from xdsl.ir import Operation
from xdsl.parser import Parser
from xdsl.rewriter import Rewriter
from xdsl.utils.exceptions import DiagnosticException, ParseError

from ..dialects import pd
from ..dialects.core.dtypes import tensor_type
from ..dialects.core.handler import MAX_AXES
from ..dialects.core.op import Op
from ..dialects.errors import Error, need
from ..dialects.ir.analysis import Analysis
from ..dialects.ir.attributes import encode
from ..dialects.ir.locations import location_at
from ..dialects.ir.operation import op_class
from ..dialects.ir.signature import Signature, main_function, need_version
from ..lowering.transforms.inline import inline

MAX_CONSTANT_ELEMENTS = 2**22
_UPSTREAM_DIALECTS = ("arith", "linalg", "math", "scf", "tensor")
_VERSION = re.compile(r"^[\w. ]*module attributes {[^{}\n]*\bpd\.version = (\d{1,9})\b", re.MULTILINE)
# Whole strings and comments are matched only to be skipped.
_HAZARDS = re.compile(
    r"""
      "(?:[^"\\\n\v\f]|\\["nt\\]|\\[0-9A-Fa-f]{2})*+" | //.*
    | (?P<string>")
    | (?<![\w%@.$]) (?P<integer>[su]?i\d{4})
    | (?<![\w%@.$]) (?P<dense>dense\b
        (?:<(?P<elements>[^<>]*+)> \s*+:\s*+ tensor<(?P<sizes>(?:\d{1,9}x){0,32}+)(?P<element>[a-z]\w*+)>)?)
    | (?P<axes>< \s*+ (?:(?:\d++|\?) \s*+ x \s*+){33})
    | (?P<alias>[#!][\w.$-]++) (?:\s|//.*)*+ = (?!\s*loc\()
    """,
    re.VERBOSE,
)
_PROBLEMS = {
    "string": "a string is not closed or has a bad escape; the file may be cut short",
    "dense": f"a dense constant may have {MAX_CONSTANT_ELEMENTS} elements, and no float in hex; "
    "use pd.full, or a weight",
    "axes": f"a tensor has at most {MAX_AXES} axes",
    "integer": "such wide integers are not supported",
    "alias": "aliases are not supported",
}


def _screen(text: str) -> None:
    """Refuse the few bytes on which xDSL's parser would take exponential time, or build terabytes."""
    if version := _VERSION.search(text[:10_000]):  # first, since a later version may have ops that we cannot parse
        need_version(int(version[1]))
    for match in _HAZARDS.finditer(text):
        if match.lastgroup == "dense" and _is_safe_constant(match):
            continue
        if match.lastgroup:
            raise _error_at(text, match.start(), _PROBLEMS[match.lastgroup])


def _is_safe_constant(match: re.Match[str]) -> bool:
    """xDSL spells a splat out in memory, and takes the bits of a float that is written in hex for its value."""
    if match["sizes"] is None:
        return False
    floats_in_hex = "f" in match["element"] and "0x" in match["elements"] and '"' not in match["elements"]
    return (
        not floats_in_hex and prod(int(size) or 1 for size in match["sizes"].split("x")[:-1]) <= MAX_CONSTANT_ELEMENTS
    )


class _LocatingParser(Parser):
    """Gives every operation its line, for errors to name."""

    def parse_operation(self) -> Operation:
        location = location_at(self, self.pos)
        operation = super().parse_operation()
        if operation.location == UNKNOWN_LOC:
            operation.location = location
        return operation


def _error_at(text: str, position: int, problem: str) -> Error:
    before = text[max(position - 60, 0) : position]
    after = text[position : position + 100]
    source = (before.rpartition("\n")[2] + after.partition("\n")[0]).strip()
    line = text.count("\n", 0, position) + 1
    near = f", near `{source}`" if source else ""
    return Error(f"line {line}: {problem[:300]}{near}")


def parse_module(
    text: str, ops: Sequence[Op[object]] = (), dims: Mapping[str, Sequence[object]] | None = None
) -> ModuleOp:
    """`ops` are a user's own ops that the text may hold."""
    need(isinstance(ops, list | tuple), "ops must be a list")
    need(all(isinstance(op, Op) for op in ops), "ops must hold functions that are decorated with pdx.op")
    named = {op.name: op for op in ops}
    for op in ops:
        need(named[op.name] is op, f"ops holds two ops named {op.name}")
    _screen(text)
    context = Context()
    for dialect in (Builtin, Func, pd.dialect()):
        context.load_dialect(dialect)
    for name in _UPSTREAM_DIALECTS:  # each is imported only if the text uses it
        context.register_dialect(name, get_all_dialects()[name])
    for op in pd.with_grad_ops(ops).values():
        context.load_op(op_class(op))
    try:
        module = _LocatingParser(context, text).parse_module()
        main_function(module)
        module.verify()
    except ParseError as error:
        is_fragment = error.msg.startswith(" ")  # some of xDSL's messages say only where, as " in block definition"
        problem = f"unexpected text{error.msg}" if is_fragment else error.msg
        raise _error_at(text, error.span.start, problem) from None
    except DiagnosticException as error:
        raise Error(" ".join(str(error).split())) from None
    except (Error, RecursionError, MemoryError):
        raise
    except Exception as error:  # xDSL's parser lets errors of many kinds out when its input is damaged
        raise Error(f"it is not valid MLIR ({type(error).__name__}: {error!s:.200})") from None
    inline(module)
    func = main_function(module)
    signature = Signature.read(func).with_dims(dims or {})
    for value, argument in zip(func.args, signature.arguments, strict=True):
        if dims and value.type != (fixed := tensor_type(argument.shape, argument.dtype)):
            Rewriter.replace_value_with_new_type(value, fixed)
    if dims:
        signature.write(func)
    module.attributes.setdefault("pd.version", encode(1))  # so that it is saved with one
    Analysis(func)  # finds what the verifier, which sees one op at a time, cannot
    return module
