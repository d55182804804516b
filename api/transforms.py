"""Transformations. Each returns a new program and leaves its argument alone."""

import gc
from collections.abc import Callable, Generator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import cast

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp

from ..dialects.core.user_code import ours
from ..dialects.errors import need
from ..dialects.ir.functions import keep_results
from ..dialects.ir.signature import Signature, main_function
from ..lowering import autodiff
from ..lowering import decompose as decomposition
from ..lowering import split as splitting
from ..lowering.rule import Rule
from ..lowering.target import PRIMITIVE, Target
from .program import Program

Names = str | Sequence[str]


@contextmanager
def no_garbage_collection() -> Generator[None]:
    """A pass makes many objects that all stay alive, and scanning them would take a third of its time."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


@ours
@no_garbage_collection()
def _transformed(program: Program, change: Callable[[FuncOp], object]) -> Program:
    need(isinstance(program, Program), f"a Program is needed, not {type(program).__name__}; see pdx.load and pdx.trace")
    module = program.module.clone(clone_name_hints=False)
    func = main_function(module)
    program._signature.write(func)  # which keeps the names that the arguments had only as SSA names
    change(func)
    return program._derive(module)


def name_list(names: object, what: str) -> list[str]:
    listed = list(names) if isinstance(names, list | tuple | set | frozenset | dict) else [names]
    need(all(isinstance(name, str) for name in listed), f"{what} must hold names, not {names!r:.60}")
    return list(map(str, listed))


def rule_list(rules: object) -> list[Rule]:
    listed = list(rules) if isinstance(rules, list | tuple) else [rules]
    need(all(isinstance(rule, Rule) for rule in listed), "rules must hold functions that are decorated with pdx.rule")
    return cast(list[Rule], listed)


def vjp(program: Program, wrt: Names | None = None, *, rules: Sequence[Rule] = ()) -> Program:
    """`(*inputs, *cotangents) -> (*outputs, *gradients)`, with a cotangent for each floating-point output.

    `wrt` names inputs and parameters. By default it is the floating-point inputs, then the trainable parameters.
    `rules` are for the grad ops that `program` already holds.
    """
    targets = None if wrt is None else name_list(wrt, "wrt")
    return _transformed(program, lambda func: autodiff.differentiate(func, targets, rule_list(rules)))


def value_and_grad(program: Program, wrt: Names | None = None, *, rules: Sequence[Rule] = ()) -> Program:
    """`(*inputs) -> (*outputs, *gradients)`, for a program whose one floating-point output is a scalar loss."""
    targets = None if wrt is None else name_list(wrt, "wrt")
    return _transformed(program, lambda func: autodiff.differentiate(func, targets, rule_list(rules), scalar_loss=True))


def grad(program: Program, wrt: Names | None = None, *, rules: Sequence[Rule] = ()) -> Program:
    """`(*inputs) -> (*gradients)`, for a program whose one floating-point output is a scalar loss."""
    both = value_and_grad(program, wrt, rules=rules)
    func = main_function(both.module)
    keep_results(func, list(Signature.read(func).gradients))
    return both


def decompose(
    program: Program, keep: Names = (), *, rules: Sequence[Rule] = (), assume_no_broadcast: bool = False
) -> Program:
    """The program in primitives, simplified. The ops in `keep` stay whole, and so do their grad ops.

    `rules` take the place of ours, for this call. With `assume_no_broadcast`, dynamic dims are taken never to
    broadcast, and a call in which they do is an error.
    """
    return _transformed(
        program,
        lambda func: decomposition.decompose(func, target_for(program, keep, rules), no_broadcast=assume_no_broadcast),
    )


def target_for(program: Program, keep: Names, rules: Sequence[Rule]) -> Target:
    own_ops = (op.name for op in program.module.walk())
    return replace(PRIMITIVE, rules=rule_list(rules)).keeping(name_list(keep, "keep"), own_ops)


def in_primitives(program: Program) -> Program:
    """The program itself, if there is nothing to decompose."""
    return program if decomposition.is_legal(program.module, PRIMITIVE) else decompose(program)


def split(program: Program, *, save_all: bool = False) -> tuple[Program, Program]:
    """A gradient program as `(*inputs) -> (*outputs, *saved)` and `(*saved, *cotangents) -> (*gradients)`.

    It saves the least memory that it can by computing cheap ops again, or with `save_all` computes nothing twice.
    The two programs share one `parameters`.
    """
    modules: list[ModuleOp] = []
    forward = _transformed(program, lambda func: modules.append(splitting.split(func, save_all=save_all)))
    backward = forward._derive(*modules)
    backward._weights = forward._weights
    return forward, backward
