"""A user's own ops. Nothing is registered: an op travels in the programs that call it."""

import inspect
import re
from collections.abc import Callable
from typing import Any, TypeVar, get_origin, overload

from ..dialects.errors import Error, need, within
from ..dialects.schema import Op

R = TypeVar("R")
_WORD = "[A-Za-z_][A-Za-z0-9_]*"
_OUR_DIALECTS = ("pd", "pd_op", "builtin", "func")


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


def _declared(function: Any, name: str | None, results: str, broadcasts: bool) -> Op[Any]:
    need(inspect.isfunction(function), f"pdx.op decorates a function, not {function!r:.40}; options go by keyword")
    name = f"user.{function.__name__}" if name is None else name
    with within(f"op {name}"):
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
        taken = ["g", "wrt", "x_dtype", *(f"{out}_grad" for out in outs)]
        for word in words:
            need(re.fullmatch(_WORD, word), f"{word!r} is not an ASCII name")
            need([*words, *taken].count(word) == 1, f"the name {word} is taken by a result or by the grad op")
        # Given the operands, the interpreter needs no adjoint. Decomposition drops whatever a rule does not use.
        returns_list = get_origin(signature.return_annotation) is list
        need(not returns_list or outs == ["out"], "the results in a list have no names")
        needs = ", ".join(["*", *([] if returns_list else outs)])
        made: Op[Any] = Op(function, name=name, grad=needs, results=", ".join(outs), broadcasts=broadcasts)
        for each in made.params:
            # The IR leaves None out, and would read it back as the default.
            need(not each.optional or each.default is None, f"{each.name} may be None, so None must be its default")
        return made
