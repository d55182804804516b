"""Transformations. Each returns a new program and leaves its argument alone."""

import gc
from collections.abc import Callable, Generator, Sequence
from contextlib import contextmanager
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp

from ..dialects.builder import Builder
from ..dialects.errors import need
from ..dialects.pd import PRIMITIVES
from ..dialects.signature import main_function, returned
from ..lowering import autodiff
from ..lowering import decompose as decomposition
from ..lowering import split as splitting
from ..lowering.rule import Rule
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


@no_garbage_collection()
def _transformed(program: Program, change: Callable[[FuncOp], object]) -> Program:
    need(isinstance(program, Program), f"a Program is needed, not {type(program).__name__}; see pdx.load and pdx.trace")
    module = program.module.clone(clone_name_hints=False)
    change(main_function(module))
    return program._derive(module)


def name_list(names: Any, what: str) -> list[str]:
    listed = list(names) if isinstance(names, list | tuple | set | frozenset | dict) else [names]
    need(all(isinstance(name, str) for name in listed), f"{what} must hold names, not {names!r:.60}")
    return listed


def rule_list(rules: Any) -> list[Rule]:
    listed = list(rules) if isinstance(rules, list | tuple) else [rules]
    need(all(isinstance(rule, Rule) for rule in listed), "rules must hold functions that are decorated with pdx.rule")
    return listed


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
    builder = Builder(func)
    signature = builder.signature
    returned(func).operands = [returned(func).operands[index] for index in signature.gradients]
    signature.updates, signature.gradients = {}, dict(enumerate(signature.gradients.values()))
    builder.finish()
    return both


def decompose(
    program: Program, keep: Names = (), *, rules: Sequence[Rule] = (), assume_no_broadcast: bool = False
) -> Program:
    """The program in primitives, simplified. The ops in `keep` stay whole, and so do their grad ops.

    `rules` take the place of ours, for this call. With `assume_no_broadcast`, dynamic dims are taken never to
    broadcast, and a call in which they do is an error.
    """
    kept = name_list(keep, "keep")
    return _transformed(
        program, lambda func: decomposition.decompose(func, kept, rule_list(rules), no_broadcast=assume_no_broadcast)
    )


def in_primitives(program: Program) -> Program:
    """The program itself, if there is nothing to decompose."""
    is_low = all(op.name in PRIMITIVES for op in main_function(program.module).body.ops if op.results)
    return program if is_low else decompose(program)


def split(program: Program, *, save_all: bool = False) -> tuple[Program, Program]:
    """A gradient program as `(*inputs) -> (*outputs, *saved)` and `(*saved, *cotangents) -> (*gradients)`.

    It saves the least memory that it can by computing cheap ops again, or with `save_all` computes nothing twice.
    The two programs share one `parameters`.
    """
    modules: list[ModuleOp] = []
    forward = _transformed(program, lambda func: modules.append(splitting.split(func, save_all=save_all)))
    backward = forward._derive(*modules)
    backward.parameters = forward.parameters
    return forward, backward
