"""What a back end takes: the ops and dtypes that are legal, and rules for rewriting others."""

import json
import os
import tomllib
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, ClassVar, TypeAlias, TypeVar

from numpy.typing import DTypeLike

from ...dialects import pd
from ...dialects.core.control import ControlOp
from ...dialects.core.dtypes import BOOL, FLOAT32, FLOAT64, FLOATS, INT32, INT64, DType, as_dtype
from ...dialects.core.schema import Schema
from ...dialects.errors import Error, error_prefix, need, printable, suggest
from ...dialects.ir.signature import Signature
from ...dialects.pd.control import CONTROL_OPS
from ..rules.rule import Rule

T = TypeVar("T")
DTypes: TypeAlias = Collection[DTypeLike] | Mapping[str, Collection[DTypeLike]]
_MAX_FILE_BYTES = 2**20


class Target:
    """What your hardware has.

    ops: the ops that stay whole, such as "matmul", "pd.softmax" or "softmax_grad". All others are rewritten until
        only these are left. Branches and loops are always legal.
    dtypes: the element types that it has; by default all. A mapping gives those under "default", and the
        floating-point types of single ops under their names: `{"default": [...], "matmul": ["bfloat16"]}`.
    rules: functions decorated with `pdx.rule`. They come before our own rewrites, and apply to listed ops too.
    """

    MINIMAL: ClassVar["Target"]

    def __init__(self, ops: Iterable[str | Schema], dtypes: DTypes | None = None, rules: Sequence[Rule] = ()):
        self.ops = frozenset(map(op_name, _listed(ops, "ops")))
        self.rules = tuple([rules] if isinstance(rules, Rule) else _listed(rules, "rules"))
        are_rules = all(isinstance(rule, Rule) for rule in self.rules)
        need(are_rules, "rules must hold functions that are decorated with pdx.rule")
        by_op = dict(dtypes) if isinstance(dtypes, Mapping) else {}
        if isinstance(dtypes, Mapping):
            default = by_op.pop("default", None)
        else:
            default = dtypes
        self.dtypes = None if default is None else _dtype_names(default)
        self.op_dtypes = {op_name(name): _dtype_names(names) for name, names in by_op.items()}
        for choices in ([BOOL], [INT32, INT64], [FLOAT32, FLOAT64]):
            need(any(map(self.has, choices)), f"dtypes must hold {' or '.join(map(str, choices))}")
        for name, names in self.op_dtypes.items():
            need(name in self.ops, f"dtypes names {name}, which is not in ops")
            need(names and set(map(as_dtype, names)) <= FLOATS, f"the dtypes of {name} must be floating-point ones")

    def __repr__(self) -> str:
        if self.dtypes:
            dtypes = f", dtypes {', '.join(sorted(self.dtypes))}"
        else:
            dtypes = ""
        return f"<Target of {len(self.ops)} ops{dtypes}, {len(self.rules)} rules>"

    def allows(self, op: Schema) -> bool:
        return op.name in self.ops or isinstance(op, ControlOp)

    def has(self, dtype: DType) -> bool:
        return self.dtypes is None or dtype.name in self.dtypes

    def changed(self, ops: Iterable[str] | None = None, rules: Sequence[Rule] | None = None) -> "Target":
        """The same dtypes, with other ops or other rules."""
        ops = self.ops if ops is None else frozenset(ops)
        dtypes = {name: names for name, names in self.op_dtypes.items() if name in ops}
        if self.dtypes is not None:
            dtypes["default"] = self.dtypes
        return Target(ops, dtypes, self.rules if rules is None else rules)

    def keeping(self, names: Sequence[str], own_ops: Iterable[str] = ()) -> "Target":
        """This target with some more ops, and their grad ops. `own_ops` are the names of a user's ops.

        Every target has branches and loops, and none has their grad ops, so keeping one changes nothing.
        """
        if not names:
            return self
        control = {op.name for op in CONTROL_OPS}
        known = {*pd.with_grad_ops([*pd.OPS.values(), *CONTROL_OPS]), *own_ops}
        kept: set[str] = set()
        for name in names:
            full_name = name if name in known else f"pd.{name.removeprefix('pd_op.')}"
            need(full_name in known, f"keep: there is no op {name!r}; {suggest(full_name, sorted(known))}")
            if full_name in control:
                continue
            is_control_grad = full_name.removesuffix("_grad") in control
            need(not is_control_grad, f"keep: {full_name} cannot be kept, since it always becomes branches or loops")
            kept.add(full_name)
            if f"{full_name}_grad" in known or not full_name.startswith("pd."):
                kept.add(f"{full_name}_grad")
        return self.changed(self.ops | kept, [rule for rule in self.rules if rule.op.name not in kept])

    def record(self, signature: Signature) -> None:
        """Note how this differs from the default, so that a later export or split holds to it too."""
        signature.keeps = sorted(self.ops - PRIMITIVE.ops)
        signature.lacks = sorted(PRIMITIVE.ops - self.ops)
        if self.dtypes is not None:
            signature.dtypes = sorted(self.dtypes)

    @staticmethod
    def recorded(signature: Signature) -> "Target":
        return Target((PRIMITIVE.ops - set(signature.lacks)) | set(signature.keeps), signature.dtypes or None)

    @staticmethod
    def load(path: str | os.PathLike[str]) -> "Target":
        """Read a TOML file, or take one of the names "minimal" and "primitives".

        base = "minimal"                # one of those names; by default no ops
        ops = ["conv2d", "softmax"]     # added to the base
        without = ["remainder"]         # taken from it
        dtypes = ["float32", "int32", "bool"]
        """
        bases = {"minimal": Target.MINIMAL, "primitives": PRIMITIVE}
        if str(path).lower() in bases:
            return bases[str(path).lower()]
        with error_prefix(printable(str(path))):
            entries = _read_toml(path)
            keys = ("base", "ops", "without", "dtypes")
            for key in entries:
                need(key in keys, f"there is no key {printable(key)!r}; {suggest(key, keys)}")
            ops = set(map(op_name, _listed(entries.get("ops", ()), "ops")))
            if "base" in entries:
                base = str(entries["base"]).lower()
                need(base in bases, f"there is no base {printable(base)!r}; {suggest(base, bases)}")
                ops |= bases[base].ops
            need(ops, "it lists no ops")
            return Target(
                ops - set(map(op_name, _listed(entries.get("without", ()), "without"))), entries.get("dtypes")
            )


TargetLike: TypeAlias = Target | str | os.PathLike[str]


def as_target(given: TargetLike | None) -> Target:
    if given is None:
        return PRIMITIVE
    if isinstance(given, str | os.PathLike):
        return Target.load(given)
    need(isinstance(given, Target), f"target must be a pdx.Target or the path of its file, not {given!r:.40}")
    return given


def op_name(op: object) -> str:
    """The name in the IR. One with a prefix of its own, such as `mylib.mish`, is that of a user's op."""
    if isinstance(op, Schema):
        return op.name
    if not isinstance(op, str):
        raise Error(f"an op or its name is needed, not {op!r:.40}")
    prefix, _, word = op.rpartition(".")
    if prefix not in ("", "pd", "pd_op"):
        return op
    if any(each.name == f"pd.{word}" for each in CONTROL_OPS):
        return f"pd.{word}"
    forward = pd.OPS.get(f"pd.{word.removesuffix('_grad')}")
    if forward is None or (word.endswith("_grad") and not forward.differentiable):
        known = (name.removeprefix("pd.") for name in pd.with_grad_ops(pd.OPS.values()))
        raise Error(f"there is no op {printable(op)!r}; {suggest(word, known)}")
    return f"pd.{word}"


def _listed(items: Iterable[T], what: str) -> list[T]:
    if isinstance(items, str) or not isinstance(items, Iterable):
        raise Error(f"{what} must be a list, not {items!r:.40}")
    return list(items)


def _dtype_names(dtypes: Collection[DTypeLike]) -> frozenset[str]:
    return frozenset(as_dtype(dtype).name for dtype in _listed(dtypes, "dtypes"))


def _read_toml(path: str | os.PathLike[str]) -> dict[str, Any]:
    try:
        with open(path, "rb") as file:
            data = file.read(_MAX_FILE_BYTES + 1)
        need(len(data) <= _MAX_FILE_BYTES, "it is too large for a target")
        return tomllib.loads(data.decode(json.detect_encoding(data)))
    except OSError as error:
        raise Error(f"cannot be read: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise Error(f"it is not valid TOML: {printable(str(error))}") from None


PRIMITIVE = Target(pd.PRIMITIVES | pd.LIBRARY_OPS)
Target.MINIMAL = Target(
    [
        *(pd.full, pd.assign_value, pd.arange, pd.uniform, pd.shape),
        *(pd.reshape, pd.transpose, pd.expand, pd.concat, pd.strided_slice, pd.index_select, pd.index_add),
        *(pd.add, pd.subtract, pd.multiply, pd.divide, pd.floor_divide, pd.remainder, pd.maximum, pd.floor),
        *(pd.exp, pd.log, pd.sqrt, pd.sin, pd.cos),
        *(pd.equal, pd.less_than, pd.where, pd.cast),
        *(pd.sum, pd.max, pd.matmul),
    ]
)
