"""What a back end takes: the ops that are legal, and rules for rewriting others."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from ..dialects import pd
from ..dialects.core.control import ControlOp
from ..dialects.core.schema import Schema
from ..dialects.errors import need, suggest
from .rule import Rule


@dataclass(frozen=True)
class Target:
    """`ops` stay whole, and others become their bodies. A rule comes first, and may pass with `NotImplemented`."""

    ops: frozenset[str]
    rules: Sequence[Rule] = ()

    def allows(self, op: Schema) -> bool:
        return op.name in self.ops or isinstance(op, ControlOp)

    def keeping(self, names: Sequence[str], own_ops: Iterable[str] = ()) -> "Target":
        """This target with some more ops, and their grad ops. `own_ops` are the names of a user's ops."""
        if not names:
            return self
        known = {*pd.with_grad_ops(pd.OPS.values()), *own_ops}
        kept: set[str] = set()
        for name in names:
            full_name = name if name in known else f"pd.{name.removeprefix('pd_op.')}"
            need(full_name in known, f"keep: there is no op {name!r}; {suggest(full_name, sorted(known))}")
            kept |= {full_name, f"{full_name}_grad"}
        return replace(self, ops=self.ops | kept, rules=[rule for rule in self.rules if rule.op.name not in kept])


PRIMITIVE = Target(pd.PRIMITIVES | pd.LIBRARY_OPS)
