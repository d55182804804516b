"""Transformations. Each returns a new program and leaves its argument alone."""

from collections.abc import Callable, Sequence
from typing import cast, overload

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp

from ..dialects.collector import no_garbage_collection
from ..dialects.core.dtypes import BFLOAT16
from ..dialects.core.schema import as_list
from ..dialects.core.user_code import entry_point
from ..dialects.errors import need
from ..dialects.ir.functions import keep_results
from ..dialects.ir.signature import Signature, main_function
from ..lowering.decompose import decompose as decomposition
from ..lowering.decompose.precision import Precision, need_precision, round_products
from ..lowering.decompose.target import PRIMITIVE, Target, TargetLike, as_target
from ..lowering.rules.rule import Rule
from ..lowering.transforms import autodiff, program_transforms
from ..lowering.transforms import split as splitting
from . import function_transforms
from .function_transforms import TensorFunction
from .program import Program

Names = str | Sequence[str]
Positions = int | Sequence[int]


@entry_point
@no_garbage_collection()
def transformed(program: Program, change: Callable[[FuncOp], object]) -> Program:
    need(isinstance(program, Program), f"a Program is needed, not {type(program).__name__}; see pdx.load and pdx.trace")
    module = program.module.clone(clone_name_hints=False)
    func = main_function(module)
    program.signature.write(func)  # which keeps the names that the arguments had only as SSA names
    change(func)
    return program.derive(module)


def name_list(names: object, what: str) -> list[str]:
    if isinstance(names, list | tuple | set | frozenset | dict):
        listed = list(names)
    else:
        listed = [names]
    need(all(isinstance(name, str) for name in listed), f"{what} must hold names, not {names!r:.60}")
    return list(map(str, listed))


def rule_list(rules: object) -> list[Rule]:
    listed = as_list(rules)
    need(all(isinstance(rule, Rule) for rule in listed), "rules must hold functions that are decorated with pdx.rule")
    return cast(list[Rule], listed)


def _function(function: TensorFunction, rules: Sequence[Rule] = ()) -> TensorFunction:
    need(callable(function), f"a Program is needed, or a function, not {type(function).__name__}; see pdx.load")
    need(not rules, "rules are for the grad ops that a program holds; give them to decompose")
    return function


def weight_names(program: Program, wrt: object, what: str = "wrt") -> list[str] | None:
    """With Paddle's names in place of those such as `fc.weight`."""
    if wrt is None:
        return None
    return [program.weights.aliases.get(name, name) for name in name_list(wrt, what)]


@entry_point
@no_garbage_collection()
def _rebuilt(program: Program, build: Callable[[FuncOp], ModuleOp]) -> Program:
    return program.derive(build(main_function(program.module)))


@overload
def vjp(program: Program, wrt: Names | None = None, *, rules: Sequence[Rule] = ()) -> Program: ...
@overload
def vjp(program: TensorFunction, wrt: Positions | None = None, *, rules: Sequence[Rule] = ()) -> TensorFunction: ...
def vjp(
    program: Program | TensorFunction, wrt: Names | Positions | None = None, *, rules: Sequence[Rule] = ()
) -> Program | TensorFunction:
    """`(*inputs, *cotangents) -> (*outputs, *gradients)`, with a cotangent, or None, for each floating-point output.

    `wrt` names inputs and parameters. By default it is the floating-point inputs, then the trainable parameters.
    `rules` are for the grad ops that `program` already holds.

    This and the other derivatives also take a function of tensors, with positions for `wrt`, and then give a
    function to call in a trace.
    """
    if not isinstance(program, Program):
        return function_transforms.vjp(_function(program, rules), wrt)
    return transformed(program, lambda func: autodiff.differentiate(func, weight_names(program, wrt), rule_list(rules)))


@overload
def value_and_grad(
    program: Program, wrt: Names | None = None, loss: int | None = None, *, rules: Sequence[Rule] = ()
) -> Program: ...
@overload
def value_and_grad(
    program: TensorFunction, wrt: Positions | None = None, loss: int | None = None, *, rules: Sequence[Rule] = ()
) -> TensorFunction: ...
def value_and_grad(
    program: Program | TensorFunction,
    wrt: Names | Positions | None = None,
    loss: int | None = None,
    *,
    rules: Sequence[Rule] = (),
) -> Program | TensorFunction:
    """`(*inputs) -> (*outputs, *gradients)`, for a scalar loss.

    That is the one floating-point output, or else the one at the position `loss`, and the others pass through.
    """
    if not isinstance(program, Program):
        return function_transforms.value_and_grad(_function(program, rules), wrt, loss)
    return transformed(
        program,
        lambda func: autodiff.differentiate(
            func, weight_names(program, wrt), rule_list(rules), scalar_loss=True, loss=loss
        ),
    )


@overload
def grad(program: Program, wrt: Names | None = None, *, rules: Sequence[Rule] = ()) -> Program: ...
@overload
def grad(program: TensorFunction, wrt: Positions | None = None, *, rules: Sequence[Rule] = ()) -> TensorFunction: ...
def grad(
    program: Program | TensorFunction, wrt: Names | Positions | None = None, *, rules: Sequence[Rule] = ()
) -> Program | TensorFunction:
    """`(*inputs) -> (*gradients)`, for a program whose one floating-point output is a scalar loss."""
    if not isinstance(program, Program):
        return function_transforms.value_and_grad(_function(program, rules), wrt, None, with_value=False)

    def gradients_only(func: FuncOp) -> None:
        autodiff.differentiate(func, weight_names(program, wrt), rule_list(rules), scalar_loss=True)
        keep_results(func, list(Signature.read(func).gradients))

    return transformed(program, gradients_only)


@overload
def jvp(program: Program, wrt: Names | None = None) -> Program: ...
@overload
def jvp(program: TensorFunction, wrt: Positions | None = None) -> TensorFunction: ...
def jvp(program: Program | TensorFunction, wrt: Names | Positions | None = None) -> Program | TensorFunction:
    """`(*inputs, *tangents) -> (*outputs, *tangents)`: one in for each of `wrt`, and one out for each float output."""
    if not isinstance(program, Program):
        return function_transforms.jvp(_function(program), wrt)
    return _rebuilt(program, lambda func: program_transforms.jvp(func, weight_names(program, wrt)))


@overload
def jacobian(program: Program, wrt: Names | None = None) -> Program: ...
@overload
def jacobian(program: TensorFunction, wrt: Positions | None = None) -> TensorFunction: ...
def jacobian(program: Program | TensorFunction, wrt: Names | Positions | None = None) -> Program | TensorFunction:
    """`(*inputs) ->` for each floating-point output, and for each of `wrt`, a tensor `[*out.shape, *input.shape]`."""
    if not isinstance(program, Program):
        return function_transforms.jacobian(_function(program), wrt)
    return _rebuilt(program, lambda func: program_transforms.jacobian(func, weight_names(program, wrt)))


@overload
def vmap(program: Program, over: Names | None = None) -> Program: ...
@overload
def vmap(program: TensorFunction, over: Positions | None = None) -> TensorFunction: ...
def vmap(program: Program | TensorFunction, over: Names | Positions | None = None) -> Program | TensorFunction:
    """The program for a batch of examples: the inputs `over`, by default all, and every output gain a leading axis."""
    if not isinstance(program, Program):
        return function_transforms.vmap(_function(program), over)
    return _rebuilt(program, lambda func: program_transforms.vmap(func, weight_names(program, over, "over")))


def decompose(
    program: Program,
    keep: Names = (),
    *,
    target: TargetLike | None = None,
    rules: Sequence[Rule] = (),
    assume_no_broadcast: bool = False,
    precision: Precision = "float32",
) -> Program:
    """The program in the ops and dtypes of `target`, by default the primitives, simplified.

    The ops in `keep` stay whole too, and so do their grad ops. `rules` take the place of ours, for this call. With
    `assume_no_broadcast`, dynamic dims are taken never to broadcast, and a call in which they do is an error. With the
    `precision` "bfloat16", the float32 operands of products and convolutions are rounded to it.
    """
    need_precision(precision)

    def change(func: FuncOp) -> None:
        chosen = target_for(program, keep, rules, target)
        decomposition.decompose(func, chosen, no_broadcast=assume_no_broadcast)
        if precision == "bfloat16":
            need(chosen.has(BFLOAT16), 'the precision "bfloat16" needs a target that has that dtype')
            round_products(func)

    return transformed(program, change)


def target_for(program: Program, keep: Names, rules: Sequence[Rule], target: TargetLike | None = None) -> Target:
    target = as_target(target)
    if rules := rule_list(rules):
        replaced = {rule.op for rule in rules}
        target = target.changed(rules=[*(rule for rule in target.rules if rule.op not in replaced), *rules])
    return target.keeping(name_list(keep, "keep"), (op.name for op in program.module.walk()))


def in_primitives(program: Program) -> Program:
    """The program itself, if there is nothing to decompose."""
    if decomposition.is_legal(program.module, PRIMITIVE):
        return program
    return decompose(program)


def split(program: Program, *, save_all: bool = False) -> tuple[Program, Program]:
    """A gradient program as `(*inputs) -> (*outputs, *saved)` and `(*saved, *cotangents) -> (*gradients)`.

    It saves the least memory that it can by computing cheap ops again, or with `save_all` computes nothing twice.
    The two programs share one `parameters`.
    """
    modules: list[ModuleOp] = []
    forward = transformed(program, lambda func: modules.append(splitting.split(func, save_all=save_all)))
    backward = forward.derive(*modules)
    if program.signature.lacks or program.signature.dtypes:  # the halves pass sizes, which takes some more ops
        target = Target.recorded(program.signature)
        forward = decompose(forward, target=target)
        backward = decompose(backward, target=target)
    backward.weights = forward.weights
    return forward, backward
