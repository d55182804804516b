"""Sets up the runners, runs the search, and says what it found."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress

import numpy as np
from xdsl.ir import Operation, SSAValue

from ...dialects.core.dtypes import Array, describe, read_type
from ...dialects.errors import Error, need
from ...dialects.ir.functions import drop_cotangents, keep_results
from ...dialects.ir.signature import main_function
from .comparison import Difference, mismatches
from .report import Counterexample, Report
from .runner import Runner, epsilon
from .shapes import class_of
from .trials import Run, Search, Trial

Trail = Mapping[SSAValue, SSAValue]  # for each value of the reference, the one that stands for it in the other


def check_runners(
    reference: Runner,
    other: Runner,
    trail: Trail | None,
    budget: int,
    seed: int,
    progress: Callable[[list[Run]], Iterable[Run]],
) -> Report:
    """Without a `trail`, the two are separate programs, and neither is the decomposition of the other."""
    need_same_signature(reference, other)
    search = Search(reference, other, forward_part(reference), seed, as_equals=trail is None)
    classes, exhaustive = search.space.classes(budget, search.rng)
    valid: set[tuple[int, ...]] = set()
    failure = None
    with np.errstate(all="ignore"):
        for sizes, regime in progress(search.plan(classes)):
            if verdict := search.run(sizes, regime):
                valid.add(class_of(sizes))
                trial, difference = verdict
                if difference is not None:
                    failure = trial, difference
                    break
        need(search.runs, f"no valid input was found, so nothing was checked. The last refusal: {search.refusal}")
        need(bool(failure) or search.gave_numbers != {False}, "no valid input was found: every result was always NaN")
        counts = len(valid), search.runs, search.rejected, search.differenced
        if failure:
            counterexample = counterexample_of(search, *search.shrink(*failure), trail)
        else:
            counterexample = None
    names = (reference.name, other.name, *(["finite differences"] if search.differenced else []))
    return Report(names, exhaustive, *counts, budget, seed, counterexample)


def counterexample_of(search: Search, trial: Trial, found: Difference, trail: Trail | None) -> Counterexample:
    reference = search.reference
    other = search.other
    gradients = search.reference.signature.gradients
    if found.result in gradients:
        meaning = f" (the gradient of {gradients[found.result]})"
    else:
        meaning = ""
    return Counterexample(
        dict(zip((argument.name for argument in search.arguments), trial.inputs, strict=True)),
        ("finite differences" if found.by_differences else reference.name, other.name),
        f"out{found.result}{meaning}",
        found.index,
        np.array(found.expected),
        None if found.actual is None else np.array(found.actual),
        found.error,
        None if found.by_differences else _first_parting(reference, other, trail, trial.inputs),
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
