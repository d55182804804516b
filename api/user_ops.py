"""A user's own ops and rules. Nothing is registered: an op travels in the programs that call it."""

import inspect
import re
import sys
from collections.abc import Callable, Sequence
from pkgutil import resolve_name
from typing import Any, TypeVar, cast, get_origin, overload

from ..dialects.core.grad_op import GradOp
from ..dialects.core.handler import Expansion, Handler, current
from ..dialects.core.op import Op
from ..dialects.core.params import Param, Seed
from ..dialects.core.schema import Call, Schema, Trait
from ..dialects.core.streams import BODY_SEED, Streams, current_streams, is_unseeded
from ..dialects.core.tensor import Tensor
from ..dialects.core.traits import Broadcasts
from ..dialects.core.user_code import entry_point, wrap_user_code
from ..dialects.errors import Error, error_prefix, need
from ..lowering.rules.rule import ForwardRule, GradientRule, Rule

R = TypeVar("R")
_WORD = "[A-Za-z_][A-Za-z0-9_]*"
_OUR_DIALECTS = ("pd", "pd_op", "builtin", "func")


class UserOp(Op[R]):
    """Its body may draw random numbers without saying so. A call that does gets a `body_seed` of its own."""

    def __init__(self, function: Callable[..., R], traits: Sequence[Trait], name: str, results: Sequence[str]):
        super().__init__(wrap_user_code(function), traits, name, results=results)
        self.params.append(Param.declared(BODY_SEED, Seed, 0))
        self.names[BODY_SEED] = self.params[-1]
        # Given the operands, the interpreter needs no adjoint. Decomposition drops whatever a rule does not use.
        if not self.returns_list:
            self.saves = [*self.saves, *results]

    @entry_point
    def __call__(self, *args: object, **kwargs: object) -> R:
        call = self.bind(*args, **kwargs)
        streams = current_streams()
        if streams and is_unseeded(call.args[BODY_SEED]) and self._draws(call):
            call.args[BODY_SEED] = streams.next()
        return self._packed(current().run(call))

    def __reduce__(self) -> tuple[Callable[..., Op[object]], tuple[object, ...]]:
        """Like a function, it is pickled by its name, so the process that unpickles it must import the same code."""
        function = self.function.__wrapped__  # pyright: ignore[reportFunctionMemberAccess]
        found = getattr(sys.modules.get(function.__module__), function.__name__, None)
        if found is function:
            return _declared, (function, self.name, ",".join(self.results), self.has(Broadcasts))
        need(found is self, f"{self.name} cannot be pickled: define it at the top level of a module, or decompose it")
        return resolve_name, (f"{function.__module__}:{function.__name__}",)

    def _draws(self, call: Call) -> bool:
        with Handler(current().facts) as inference, Streams(0) as streams:
            inference.run(call, lambda call: cast(list[Tensor], self._expand_unseeded(call)))
        return streams.count > 0

    def _expand_unseeded(self, call: Call) -> Expansion:
        return super().expand(call)

    def expand(self, call: Call) -> Expansion:
        with Streams(call.args[BODY_SEED]):
            return super().expand(call)

    def _apply(self, call: Call) -> Expansion:
        return super()._apply(Call(self, {name: value for name, value in call.args.items() if name != BODY_SEED}))


@overload
def op(function: Callable[..., R], /) -> Op[R]: ...
@overload
def op(
    *, name: str | None = None, results: str = "out", broadcasts: bool = False
) -> Callable[[Callable[..., R]], Op[R]]: ...
def op(function: Any = None, /, *, name: str | None = None, results: str = "out", broadcasts: bool = False) -> Any:
    """Make an op of a function over tensors, whose parameters are annotated. Its gradient follows from the body.

    name: its name in the IR, such as "mylib.mish". The default is `user.` and the function's name.
    results: the results' names, such as "out, scale".
    broadcasts: its operands broadcast, so what a rule returns is summed to its operand's shape.

    A rule for its `.grad` may use any operand, attribute or result.
    """
    if function is None:
        return lambda function: _declared(function, name, results, broadcasts)
    return _declared(function, name, results, broadcasts)


def _declared(function: Any, name: str | None, results: str, broadcasts: bool) -> Op[object]:
    need(inspect.isfunction(function), f"pdx.op decorates a function, not {function!r:.40}; options go by keyword")
    if name is None:
        name = f"user.{function.__name__}"
    with error_prefix(f"op {name}"):
        need(re.fullmatch(rf"{_WORD}\.{_WORD}", str(name)), "a name is two ASCII words, such as mylib.mish")
        need(name.partition(".")[0] not in _OUR_DIALECTS, f"{', '.join(_OUR_DIALECTS)} are taken; use another prefix")
        need(not name.endswith("_grad"), "names that end in _grad are kept for grad ops")
        try:
            signature = inspect.signature(function, eval_str=True)
        except (NameError, AttributeError) as error:
            raise Error(f"its annotations must be names that its module imports: {error}") from error
        for param in signature.parameters.values():
            named = param.kind in (param.POSITIONAL_OR_KEYWORD, param.KEYWORD_ONLY)
            need(named, f"{param.name} must be an ordinary parameter; list[Tensor] takes any number of tensors")
        outs = [part.strip() for part in str(results).split(",")]
        words = [*outs, *signature.parameters]
        taken = ["g", "wrt", "x_dtype", BODY_SEED, *(f"{out}_grad" for out in outs)]
        for word in words:
            need(re.fullmatch(_WORD, word), f"{word!r} is not an ASCII name")
            need([*words, *taken].count(word) == 1, f"the name {word} is taken by a result or by the grad op")
        returns_list = get_origin(signature.return_annotation) is list
        need(not returns_list or outs == ["out"], "the results in a list have no names")
        made = UserOp(function, [Broadcasts] if broadcasts else [], name, outs)
        for each in made.params:
            # The IR leaves None out, and would read it back as the default.
            need(not each.optional or each.default is None, f"{each.name} may be None, so None must be its default")
        return made


def rule(op: Schema) -> Callable[[Callable[..., object]], Rule]:
    """Make a function the rule of an op, such as `ops.gelu` or `ops.softmax.grad`. Nothing is registered anywhere.

    The function names the op's parameters that it uses. For a forward op or a primitive it returns the results. For a
    grad op it returns a gradient for each differentiable operand of the forward op, with None for zeros. Returning
    `NotImplemented` leaves the case to what would happen without the rule, and so does calling the op itself.
    """
    need(isinstance(op, Op | GradOp), f"a rule is for an op, such as ops.tanh or ops.tanh.grad, not for {op!r:.40}")
    if isinstance(op, GradOp):
        need(op.operands, f"{op.forward} has no operand to differentiate")

    def decorate(function: Callable[..., object]) -> Rule:
        need(callable(function), f"{function!r:.40} is not a plain function")
        if isinstance(op, GradOp):
            return GradientRule(op, wrap_user_code(function))
        return ForwardRule(op, wrap_user_code(function))

    return decorate
