"""Tables that give each op a function: its NumPy kernel, its gradient rule, its fold, its ONNX nodes and so on.

Every table works the same way. A function names the parameters of its op that it uses, and any extras that its table
offers, and is called with those alone. It returns `NotImplemented` to leave a case alone:

    FOLDS = OpTable(OpFunction, extras=["out"])

    @FOLDS.register(pd.cast)
    def _cast(x: Tensor, dtype: DType) -> Tensor:
        return x if x.dtype == dtype else NotImplemented

    FOLDS[call.op](call.args, out=result_type)  # a tensor, or None
"""

from collections.abc import Callable, Collection
from inspect import signature
from typing import Any, TypeVar

from ..errors import need
from .schema import Arguments, Schema

F = TypeVar("F", bound=Callable[..., object])
Entry = TypeVar("Entry")


class OpFunction:
    """A function for one op, with the names of the parameters that it `uses`."""

    def __init__(self, op: Schema, function: Callable[..., object], extras: Collection[str] = ()):
        need(callable(function), f"{function!r:.40} is not a plain function")
        self.op = op
        self.function = function
        self.uses = list(signature(function).parameters)
        for name in self.uses:
            is_known = name in op.names or name in extras
            need(is_known, f"{op.name} has no parameter {name!r}; it has {', '.join(op.names)}")

    def __call__(self, args: Arguments, /, **extras: object) -> Any:
        """Return what the function does, or None if it declines. A parameter of the op hides an extra of its name."""
        available = extras | args
        returned = self.function(**{name: available[name] for name in self.uses})
        if returned is NotImplemented:
            return None
        return returned


class OpTable(dict[Schema, Entry]):
    """Maps each op to `entry(op, function, **options)`, which is an `OpFunction` or wraps one."""

    def __init__(self, entry: Callable[..., Entry], **options: object):
        self._entry = entry
        self._options = options

    def register(self, *ops: Schema, **options: object) -> Callable[[F], F]:
        """Return a decorator that enters a function for these ops, and leaves it callable as it was."""

        def decorate(function: F) -> F:
            for op in ops:
                assert op not in self, f"{op.name} is in the table already"
                self[op] = self._entry(op, function, **self._options, **options)
            return function

        return decorate
