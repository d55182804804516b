"""The gradient of a scan: a scan that saves what each trip needs, and then one that goes back over those trips."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from math import prod

from ...dialects import pd
from ...dialects.core.control import SymbolScope, with_captured
from ...dialects.core.dtypes import FLOATS, HALVES
from ...dialects.core.handler import ForwardingHandler, Handler, ResultType, current
from ...dialects.core.params import BodyFunction
from ...dialects.core.schema import Call, Step
from ...dialects.core.tape import Tape, active_tensors, alias_inputs, pull_back, reshaped, zeros_like
from ...dialects.core.tensor import Tensor
from ...dialects.core.traits import Costly, Elementwise, Generates, MovesData, ProductOrGather
from ...dialects.pd.control import emit_scan, scan_arguments
from ...dialects.pd.sources import size_tensor
from ...dialects.shapes.dims import Dim, largest
from ..analysis.dataflow import downstream, needed
from .batching import Operand, batched_call

Saved = Mapping[int, list[Tensor]]  # results, by the number of their step in the body


class _Recalling(ForwardingHandler):
    """Gives the saved results of a step, in place of computing them again."""

    def __init__(self, inner: Handler, saved: Saved):
        super().__init__(inner)
        self.saved = saved
        self.count = 0

    def emit(self, call: Call) -> list[Tensor]:
        self.count += 1
        if self.count - 1 in self.saved:
            return self.saved[self.count - 1]
        return super().emit(call)


class _TripTape(Tape):
    """Records one trip. It looks into the composites that only wrap a product or a gather of one of `weights`."""

    def __init__(self, inner: Handler, weights: Collection[Tensor]):
        super().__init__(inner)
        self.weights = set(weights)

    def emit(self, call: Call) -> list[Tensor]:
        is_wrapper = call.op.has(ProductOrGather) and not call.op.primitive
        if is_wrapper and not self.weights.isdisjoint(call.tensors()):
            return Handler.emit(self, call)
        return super().emit(call)


def body_vjp(
    body: BodyFunction, inputs: Sequence[Tensor], cotangents: Mapping[int, Tensor], wanted: Sequence[int]
) -> list[Tensor]:
    """The gradients of the inputs at the positions `wanted`, given the cotangents of some results."""
    inputs = alias_inputs(inputs, wanted)
    with Tape(current()) as tape:
        results = body(inputs)
    return pull_back(tape.steps, _seeds(results, cotangents), [inputs[position] for position in wanted])


def _seeds(results: Sequence[Tensor], cotangents: Mapping[int, Tensor]) -> list[tuple[Tensor, Tensor]]:
    return [(results[position], reshaped(g, results[position].shape)) for position, g in cotangents.items()]


class ScanGradient:
    """For `h, y = body(h, x, w)`, the forward scan stacks each `h` that a trip starts from, and its costly results.

    The backward scan carries `dh` and the sum `dw`, and stacks `dx`: `dh, dx, dw' = vjp(body)(h, x, w; dh, dy)`.
    Where a trip computes `h @ w` or `w[i]`, adding to `dw` each time would cost the whole size of `w`. So it stacks
    `h` or `i` and the cotangent, and one product or scatter after the loop gives that part of `dw`.

    Positions count through the carried values, the `xs` and the captured values, as the body's arguments do.
    """

    def __init__(
        self,
        body: BodyFunction,
        carried: list[Tensor],
        xs: list[Tensor],
        captured: list[Tensor],
        reverse: bool,
        cotangents: Mapping[int, Tensor],
        wrt: Sequence[int],
    ):
        self.body = body
        self.carried = carried
        self.xs = xs
        self.captured = captured
        self.reverse = reverse
        self.cotangents = cotangents
        self.wrt = wrt
        self.count = len(carried)
        self.own = len(carried) + len(xs)
        self.scope = SymbolScope()
        self.types = scan_arguments(with_captured(body, captured), carried, xs)
        # One trip, on types alone, shows what depends on what.
        with Handler(current().facts.scope()) as inference:
            self.inputs = [*map(inference.tensor, self.types), *map(inference.alias, captured)]
            self.steps, self.results = self._record(self.inputs)
        self.changing = downstream(self.steps, self.inputs[: self.own])
        shapes = (typed.shape for typed in self.types[: self.count])
        self.varying = list(dict.fromkeys(dim for shape in shapes for dim in shape if not self.scope.knows(dim)))

    def _record(self, inputs: Sequence[Tensor], saved: Saved | None = None) -> tuple[list[Step], list[Tensor]]:
        """The steps of one trip, which are the same in number and order each time, and its results."""
        weights = [inputs[position] for position in self.wrt if position >= self.own]
        with _TripTape(_Recalling(current(), saved or {}), weights) as tape:
            return tape.steps, self.body(inputs)

    def _flowing(self) -> list[int]:
        """List the carried values that need a cotangent. Zeros for any other would be NaN at an infinite slope."""
        reaches = [
            {place for place, result in enumerate(self.results) if result in active}
            for active in (active_tensors(self.steps, [x] if x.dtype in FLOATS else []) for x in self.inputs)
        ]
        carried = set(range(self.count))
        active = set(self.wrt)
        useful = set(self.cotangents)
        for _ in carried:
            active |= {place for source in active for place in reaches[source] & carried}
            useful |= {source for source in carried if reaches[source] & useful}
        return sorted(carried & active & useful)

    def _worth_saving(self) -> list[int]:
        """The steps that cost more than a pass over memory, change from trip to trip, and keep their shape."""
        return [
            number
            for number, (call, results) in enumerate(self.steps)
            if results and results[0] in self.changing and not _is_cheap(call)
            if all(self.scope.knows(*result.shape) and result.elements is None for result in results)
        ]

    def _deferrable(self, position: int, useful: Collection[Tensor]) -> list[int]:
        """The products and gathers that read a captured value directly, and whose other operands change."""
        weight = self.inputs[position]
        found = list[int]()
        for number, (call, results) in enumerate(self.steps):
            others = [x for x in call.tensors() if x is not weight]
            reads_once = len(others) + 1 == len(list(call.tensors())) and weight.dtype not in HALVES
            if call.op.has(ProductOrGather) and call.op.primitive and reads_once and results[0] in useful:
                keeps_shape = self.scope.knows(*others[0].shape, *results[0].shape)
                if keeps_shape and others[0] in self.changing:
                    found.append(number)
        return found

    def gradients(self) -> list[Tensor]:
        flowing = self._flowing()
        saving = self._worth_saving()
        given_ys = {position: g for position, g in self.cotangents.items() if position >= self.count}
        rows = [position for position in self.wrt if self.count <= position < self.own]
        weights = [position for position in self.wrt if position >= self.own]
        sought = [self.results[position] for position in (*flowing, *given_ys)]
        useful = {x for call, made in needed(self.steps, sought) for x in made}
        deferred = {number: position for position in weights for number in self._deferrable(position, useful)}
        others = (call for number, (call, _) in enumerate(self.steps) if number not in deferred)
        read_elsewhere = {*self.results, *(x for call in others for x in call.tensors())}
        summed = [position for position in weights if self.inputs[position] in read_elsewhere]
        finals, history = self._forward(saving)
        operands = [*self.carried, *self.xs, *self.captured]

        def trip_back(values: Sequence[Tensor]) -> list[Tensor]:
            remaining = iter(values)
            cotangents = {position: next(remaining) for position in flowing}
            totals = [next(remaining) for _ in summed]
            cotangents |= {position: next(remaining) for position in given_ys}
            xs = [next(remaining) for _ in self.xs]
            inputs = alias_inputs([*self._restored(remaining), *xs, *self.captured], [*flowing, *rows, *weights])
            saved = {number: [next(remaining) for _ in self.steps[number].results] for number in saving}
            steps, results = self._record(inputs, saved)
            factors: list[Tensor] = []
            for number, position in deferred.items():  # here, the step reads a value that has no gradient
                call, made = steps[number]
                factors += [x for x in call.tensors() if x is not inputs[position]]
                steps[number] = Step(_with(call, inputs[position], operands[position]), made)
            wanted = [inputs[position] for position in (*flowing, *summed, *rows)]
            grads = pull_back(steps, _seeds(results, cotangents), [*wanted, *(steps[n].results[0] for n in deferred)])
            for place, total in enumerate(totals, len(flowing)):
                grads[place] = total + grads[place]
            return [*grads, *factors]

        start = [self.cotangents[p] if p in self.cotangents else zeros_like(finals[p]) for p in flowing]
        start += [zeros_like(operands[position]) for position in summed]
        results = iter(emit_scan(trip_back, start, [*given_ys.values(), *self.xs, *history], reverse=not self.reverse))
        found = {position: next(results) for position in (*flowing, *summed, *rows)}
        cotangents = [next(results) for _ in deferred]
        for (number, position), g, factor in zip(deferred.items(), cotangents, results, strict=True):
            grad = _over_all_trips(self.steps[number], self.inputs[position], operands[position], factor, g)
            if position in found:
                grad = found[position] + grad
            found[position] = grad
        return [found[position] if position in found else zeros_like(operands[position]) for position in self.wrt]

    def _forward(self, saving: Collection[int]) -> tuple[list[Tensor], list[Tensor]]:
        """The last carried values, and the stacks that `_restored` and the saved steps are read from.

        A carried value whose sizes change is saved flat, in rows as long as its largest size, beside those sizes.
        """
        sizes, room = self._measured()

        def trip(values: Sequence[Tensor]) -> list[Tensor]:
            steps, results = self._record([*values, *map(current().alias, self.captured)])
            starts = [_flat(x, room[p]) if p in room else x for p, x in enumerate(values[: self.count])]
            return [*results, *starts, *(result for number in saving for result in steps[number].results)]

        # It keeps the scan's own results too, so that it can take that scan's place.
        results = emit_scan(trip, self.carried, self.xs, reverse=self.reverse)
        return results[: self.count], [*sizes, *results[len(self.results) :]]

    def _measured(self) -> tuple[list[Tensor], dict[int, Dim]]:
        """The varying dims on each trip, and for each carried value that has one, the most elements that it holds."""
        ragged = [p for p, typed in enumerate(self.types[: self.count]) if not self.scope.knows(*typed.shape)]
        if not ragged:
            return [], {}

        def trip(values: Sequence[Tensor]) -> list[Tensor]:
            now = {old: new for p in ragged for old, new in zip(self.types[p].shape, values[p].shape, strict=True)}
            counts = [size_tensor(values[position].size) for position in ragged]
            sizes = current().sizes(tuple(now[dim] for dim in self.varying))
            return [*self.body([*values, *self.captured]), sizes, *counts]

        sizes, *counts = emit_scan(trip, self.carried, self.xs, reverse=self.reverse)[len(self.results) :]
        most = [largest(current().elements(pd.maximum(pd.max(count), 0))[0], 0) for count in counts]
        return [sizes], dict(zip(ragged, most, strict=True))

    def _restored(self, rows: Iterator[Tensor]) -> list[Tensor]:
        """The carried values that a trip started from."""
        now: dict[Dim, Dim] = {}
        if self.varying:
            sizes = current().elements(next(rows))
            now = {dim: largest(size, 0) for dim, size in zip(self.varying, sizes, strict=True)}
        carried: list[Tensor] = []
        for typed in self.types[: self.count]:
            shape = tuple(now.get(dim, dim) for dim in typed.shape)
            x = next(rows)
            if shape != typed.shape:
                x = x[: prod(shape)].reshape(shape)
            carried.append(x)
        return carried


def _with(call: Call, old: Tensor, new: object) -> Call:
    return call.mapped(lambda x: new if x is old else x)


def _over_all_trips(step: Step, stand_in: Tensor, weight: Tensor, others: Tensor, g: Tensor) -> Tensor:
    """The gradient of a captured `weight` through one step, as if the trips were a batch of examples."""
    trips = others.shape[0]

    def batched(inputs: Sequence[Tensor]) -> list[Tensor]:
        def operand(x: Tensor) -> Operand:
            if x is stand_in:
                return Operand(inputs[0], False, trips)
            return Operand(others, True, trips)

        return batched_call(step.call.mapped(operand), ResultType.of(step.results[0]), trips) or []

    return body_vjp(batched, [weight], {0: g}, [0])[0]


def _flat(x: Tensor, length: Dim) -> Tensor:
    return pd.pad(x.reshape([x.size]), [0, length - x.size], 0).reshape([length])


def _is_cheap(call: Call) -> bool:
    return call.op.has(MovesData) or call.op.has(Generates) or (call.op.has(Elementwise) and not call.op.has(Costly))
