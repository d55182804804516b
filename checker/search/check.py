"""Sets up the runners, runs the search, and says what it found."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

import numpy as np
from xdsl.ir import Operation, SSAValue

from ...dialects.core.dtypes import Array, describe, read_type
from ...dialects.errors import Error, need
from ...dialects.ir.functions import drop_cotangents, keep_results
from ...dialects.ir.signature import main_function
from .branches import BranchSearch
from .comparison import Difference, mismatches
from .report import Counterexample, Report
from .runner import Runner, epsilon
from .shapes import class_of
from .trials import Run, Search, Trial
from .values import SMOOTH

MAX_ORDINARY = 12
Trail = Mapping[SSAValue, SSAValue]  # for each value of the reference, the one that stands for it in the other


def check_runners(
    reference: Runner,
    other: Runner,
    trail: Trail | None,
    budget: int,
    seed: int,
    progress: Callable[[list[Run]], Iterable[Run]],
) -> Report:
    """Search for an input at which two runners differ. Without a `trail`, neither is a decomposition of the other."""
    need_same_signature(reference, other)
    search = Search(reference, other, forward_part(reference), seed, as_equals=trail is None)
    classes, exhaustive = search.space.classes(budget, search.rng)
    valid: set[tuple[int, ...]] = set()
    ordinary: list[Trial] = []  # those of plain values with no empty axis, in which a fault has nowhere to hide
    unreached: list[str] = []

    def verdicts() -> Iterator[tuple[Trial, Difference | None] | None]:
        for sizes, regime in progress(search.plan(classes)):
            yield search.run(sizes, regime)
        for trial in _into_other_branches(search, ordinary, unreached):
            yield search.first_verdict([trial])

    failure = None
    counterexample = None
    with np.errstate(all="ignore"):
        for trial, difference in filter(None, verdicts()):
            valid.add(class_of(trial.sizes))
            if difference is not None:
                failure = trial, difference
                break
            if trial.regime in SMOOTH and 0 not in trial.sizes.values() and len(ordinary) < MAX_ORDINARY:
                ordinary.append(trial)
        need(search.runs, f"no valid input was found, so nothing was checked. The last refusal: {search.refusal}")
        need(bool(failure) or search.gave_numbers != {False}, "no valid input was found: every result was always NaN")
        counts = len(valid), search.runs, search.rejected, search.differenced
        if failure:
            counterexample = counterexample_of(search, *search.shrink(*failure), trail)
    names = [reference.name, other.name]
    if search.differenced:
        names.append("finite differences")
    return Report(tuple(names), exhaustive, *counts, budget, seed, counterexample, unreached=tuple(unreached))


def _into_other_branches(search: Search, earlier: Sequence[Trial], unreached: list[str]) -> Iterator[Trial]:
    """Yield inputs for the bodies that the `earlier` trials did not enter. Add to `unreached` those that none does."""
    other = search.other
    programs = {"the program": search.in_primitives}
    if other.module is not search.reference.module and any(
        op.regions for op in main_function(other.module).body.walk()
    ):
        programs["the second program" if search.as_equals else "the decomposition"] = other.decomposed()
    for where, program in programs.items():
        branches = BranchSearch(search, program)
        yield from branches.finds(earlier)
        unreached += (f"{name} in {where}" for name in branches.unreached.values())
        if unreached and not search.as_equals:  # the decomposition would only repeat them
            return


def counterexample_of(search: Search, trial: Trial, found: Difference, trail: Trail | None) -> Counterexample:
    reference = search.reference
    other = search.other
    result = f"out{found.result}"
    if found.result in reference.signature.gradients:
        result += f" (the gradient of {reference.signature.gradients[found.result]})"
    if found.by_differences:
        first_witness = "finite differences"
        parting = None
    else:
        first_witness = reference.name
        parting = _first_parting(reference, other, trail, trial.inputs)
    return Counterexample(
        dict(zip((argument.name for argument in search.arguments), trial.inputs, strict=True)),
        (first_witness, other.name),
        result,
        found.index,
        np.array(found.expected),
        None if found.actual is None else np.array(found.actual),
        found.error,
        parting,
    )


def need_same_signature(first: Runner, second: Runner) -> None:
    def types(runner: Runner) -> tuple[list[str], list[str]]:
        results = map(read_type, runner.func.function_type.outputs)
        inputs = map(read_type, runner.func.function_type.inputs.data[: len(runner.signature.inputs)])
        # One program may know a result's size where the other does not.
        return [describe(*type) for type in inputs], [describe((None,) * len(sizes), dtype) for sizes, dtype in results]

    for what, mine, theirs in zip(("takes", "returns"), types(first), types(second), strict=True):
        need(
            mine == theirs,
            f"the signatures differ: one {what} ({', '.join(mine)}), and the other ({', '.join(theirs)})",
        )


def forward_part(runner: Runner) -> Runner | None:
    """The outputs of a gradient program, without its gradients."""
    gradients = runner.signature.gradients
    outputs = [index for index in range(len(runner.func.function_type.outputs)) if index not in gradients]
    if not gradients or not outputs:
        return None
    module = runner.module.clone()
    keep_results(func := main_function(module), outputs)
    roles = (argument.role for argument in runner.signature.arguments)
    read = any(role == "cotangent" and value.first_use for role, value in zip(roles, func.args, strict=True))
    need(not read, "its outputs depend on its cotangents, so it is no gradient program")
    drop_cotangents(func)
    return Runner("forward", module, runner.parameters)


def values_of(runner: Runner, inputs: Sequence[Array]) -> dict[SSAValue, Array]:
    values = dict[SSAValue, Array](
        zip(runner.func.args, [*inputs, *(runner.parameters[w.name] for w in runner.signature.weights)], strict=True)
    )
    with suppress(Error):
        runner(inputs, watch=lambda op, results: values.update(zip(op.results, results, strict=True)))
    return values


def described(op: Operation, values: Mapping[SSAValue, Array]) -> str:
    return f"{op.name}({', '.join(describe(values[x].shape, values[x].dtype) for x in op.operands)})"


def _first_parting(reference: Runner, other: Runner, trail: Trail | None, inputs: list[Array]) -> str | None:
    expected = values_of(reference, inputs)
    actual = values_of(other, inputs)

    if trail is not None:
        for op in reference.func.body.ops:
            pairs = ((expected[value], actual[trail[value]]) for value in op.results if trail.get(value) in actual)
            if any(clearly_differ(*pair) for pair in pairs):
                return described(op, expected)
        return None
    # Separate programs have no values in common, but a NaN or an infinity that only one has starts somewhere.
    for runner, values, rival in ((other, actual, expected), (reference, expected, actual)):
        if not all(np.isfinite(x).all() for x in rival.values()):
            continue
        for op in runner.func.body.ops:
            if any(result in values and not np.isfinite(values[result]).all() for result in op.results):
                return f"{described(op, values)} of {runner.name}, the first result that is not finite"
    return None


def clearly_differ(expected: Array, actual: Array) -> bool:
    if expected.shape != actual.shape:
        return True
    finite = np.isfinite(expected)
    scale = np.max(np.abs(expected.astype(float)), initial=0, where=finite)
    if expected.dtype.kind in "biu":
        allowance = 0
    else:
        allowance = 100 * epsilon(expected) * scale
    return bool((mismatches(expected, actual, allowance) & finite).any())
