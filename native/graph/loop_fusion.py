"""Fuses a `while` with a scan over the count of its trips, so that the gradient of a `while` runs its body once.

    h, trips = while test(h): h = f(h)                  becomes    h, trips, saved = while test(h): stack h; h = f(h)
    saved = scan of that many: stack h; h = f(h)

The stacks need memory before the count is known. So they have a capacity, which the runtime guesses from earlier calls.
A loop that outruns it writes over its first rows, and the call then starts again with more.
"""

from collections.abc import Callable, Hashable, Sequence

from ...dialects import pd
from ...dialects.core.handler import ResultType
from ...dialects.core.schema import Call
from ...dialects.core.tensor import Tensor
from ...dialects.pd.control import SCAN, WHILE
from ...dialects.shapes.dims import Dim, depends_on_data, largest
from .steps import Reading, RecordedBody, RecordedCall, Template, data_symbols

Steps = list[RecordedCall | Reading]


def with_loops_fused(body: RecordedBody, fits_driver: Callable[[RecordedCall], bool]) -> RecordedBody:
    steps = body.steps
    makers = {x: step for step in _calls(steps) for x in step.results}
    for reading in (step for step in body.steps if isinstance(step, Reading)):
        loop = makers.get(reading.tensor)
        if not loop or not _counts_trips(loop, reading.tensor) or not fits_driver(loop):
            continue
        scan = next((step for step in _calls(steps) if _only_repeats(step, reading.symbols[0])), None)
        if scan and fits_driver(scan):
            steps = _fused(steps, loop, reading, scan)
    return body._replace(steps=steps)


def _calls(steps: Steps) -> list[RecordedCall]:
    return [step for step in steps if isinstance(step, RecordedCall)]


def _counts_trips(loop: RecordedCall, result: Tensor) -> bool:
    """Whether a result is a value that a `while` starts at 0, and adds 1 to on each trip."""
    if loop.call.op is not WHILE:
        return False
    place = _place(loop.results, result)
    body = loop.bodies["body"]
    for step in _calls(body.steps):
        if step.call.op is pd.add and step.results[0] is body.outputs[place]:
            count, increment = step.call.tensors()
            return count is body.inputs[place] and _is(increment, 1) and _is(loop.call.args["carried"][place], 0)
    return False


def _is(x: Tensor, number: int) -> bool:
    return x.elements is not None and x.elements.tolist() == number


def _only_repeats(scan: RecordedCall, trips: Dim) -> bool:
    """Whether a step is a forward scan of that length which reads no rows."""
    args = scan.call.args
    if scan.call.op is not SCAN or args["reverse"] or [x.shape[0] for x in args["xs"]] != [largest(trips, 0)]:
        return False
    body = scan.bodies["body"]
    read = {*body.outputs, *(x for step in _calls(body.steps) for x in step.call.tensors())}
    return body.inputs[len(args["carried"])] not in read


def _place(items: Sequence[object], item: object) -> int:
    return list(map(id, items)).index(id(item))


def _fused(steps: Steps, loop: RecordedCall, reading: Reading, scan: RecordedCall) -> Steps:
    """The steps with one loop where the `while` was, unless the scan needs something that cannot be had by then."""
    if not any(step is loop for step in steps):  # it has two counters, and is fused already
        return steps
    first = _place(steps, loop)
    last = _place(steps, scan)
    needed = {*scan.call.args["carried"], *scan.call.args["captured"]}
    moved: Steps = []
    passed: Steps = []
    for step in reversed(steps[first + 1 : last]):
        if isinstance(step, RecordedCall) and not needed.isdisjoint(step.results):
            needed.update(step.call.tensors())
            moved.insert(0, step)
        else:
            passed.insert(0, step)
    if not needed.isdisjoint(loop.results) or not data_symbols(needed) <= data_symbols(loop.call.tensors()):
        return steps
    if any(depends_on_data(*Template.of(step).dims()) for step in _calls(moved)):
        return steps

    capacity = f"capacity{reading.symbols[0]}"
    call = Call(WHILE, {name: [*loop.call.args[name], *scan.call.args[name]] for name in ("carried", "captured")})
    fused = RecordedCall(call, [*loop.results, *scan.results], False, loop.source, _bodies(loop, scan, call), capacity)
    passed[_place(passed, reading)] = reading._replace(capacity=capacity)
    return [*steps[:first], *moved, fused, *passed, *steps[last + 1 :]]


def _bodies(loop: RecordedCall, scan: RecordedCall, fused: Call) -> dict[str, RecordedBody]:
    """A test and a body for the carried values of both. What both bodies compute is computed once."""
    count = len(loop.call.args["carried"])
    test = loop.bodies["test"]
    own = loop.bodies["body"]
    other = scan.bodies["body"]
    other_count = len(scan.call.args["carried"])

    def inputs_with(inputs: list[Tensor]) -> list[Tensor]:
        return [*inputs[:count], *other.inputs[:other_count], *inputs[count:], *other.inputs[other_count + 1 :]]

    both = RecordedBody(inputs_with(own.inputs), [*own.steps, *other.steps], [*own.outputs, *other.outputs])
    numbers = _ValueNumbers().of_loop(both, fused.args["carried"], fused.args["captured"])
    return {"test": test._replace(inputs=inputs_with(test.inputs)), "body": _without_repeats(both, numbers)}


def _without_repeats(body: RecordedBody, numbers: dict[Tensor, int]) -> RecordedBody:
    first: dict[int, Tensor] = {}
    for x, number in numbers.items():
        first.setdefault(number, x)

    def earliest(x: Tensor) -> Tensor:
        return first[numbers[x]]

    new = (step for step in _calls(body.steps) if all(earliest(x) is x for x in step.results))
    steps: Steps = [step._replace(call=step.call.mapped(earliest)) for step in new]
    return RecordedBody(body.inputs, steps, list(map(earliest, body.outputs)))


class _ValueNumbers:
    """Tensors with the same number have the same value."""

    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = {}

    def _of(self, key: Hashable) -> int:
        return self._numbers.setdefault(key, len(self._numbers))

    def of_loop(self, body: RecordedBody, carried: Sequence[Tensor], captured: Sequence[Tensor]) -> dict[Tensor, int]:
        """Carried values that start equal are taken to stay so, and are told apart once a trip may part them."""
        classes = [self._of(("carried", x)) for x in carried]
        while True:
            numbers = self._of_body(body, [*classes, *map(self._of, captured)])
            refined = [self._of((old, numbers[new])) for old, new in zip(classes, body.outputs, strict=False)]
            if len(set(refined)) == len(set(classes)):
                return numbers
            classes = refined

    def _of_body(self, body: RecordedBody, inputs: Sequence[int]) -> dict[Tensor, int]:
        numbers = dict(zip(body.inputs, inputs, strict=True))
        for step in _calls(body.steps):
            args = step.call.mapped(lambda x: f"%{numbers[x]}").args
            constants = repr([value for name, value in args.items() if name not in step.bodies])
            key = (step.call.op, constants, *map(self._of_inner, step.bodies.values()))
            for place, result in enumerate(step.results):
                shape, dtype, elements = ResultType.of(result)
                numbers[result] = self._of((key, place, shape, dtype, elements is not None and tuple(elements.flat)))
        return numbers

    def _of_inner(self, body: RecordedBody) -> tuple[int, ...]:
        numbers = self._of_body(body, [self._of(("argument", place)) for place in range(len(body.inputs))])
        return tuple(numbers[x] for x in body.outputs)
