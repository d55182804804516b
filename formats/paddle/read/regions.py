"""Paddle's `if` and `while` as ours.

Paddle's regions may overwrite outer variables. Ours only return values, so each variable that a region writes becomes
one more result of an `if`, or one more carried value of a loop.
"""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple, TypeAlias

from ....dialects.core.control import SymbolScope, carried_types
from ....dialects.core.dtypes import INT64
from ....dialects.core.handler import Handler, ResultType, current
from ....dialects.core.streams import Streams
from ....dialects.core.tensor import Tensor, as_objects
from ....dialects.errors import Error, need
from ....dialects.pd.control import as_condition, emit_if, emit_scan, emit_while
from ....dialects.pd.ranges import positions
from ....dialects.pd.sources import full
from ....dialects.shapes.dims import Dim, Shape, bcast, is_symbol
from ..records import Record, Region
from .tensor_arrays import NewArray, NotOnlyAppended, Tail, TensorArray, whole
from .values import Value, Values

RunRegion: TypeAlias = Callable[[Region, Values], list[Value]]  # gives what the region yields


class Site(NamedTuple):
    """An op with regions, where it stands."""

    record: Record
    values: Values
    run: RunRegion
    written: list[int]  # the outer variables that its regions overwrite
    used: set[int | None]  # the ids that some op reads

    def delivered(self, places: Sequence[int], state: Sequence[Value]) -> list[Value]:
        """Its results, given those at `places` and then the new values of the written variables."""
        for variable, value in zip(self.written, state[len(places) :], strict=True):
            self.values.write(variable, value)
        results = dict(zip(places, state, strict=False))
        return [results.get(place) for place in range(len(self.record.results))]


def _tensors(state: Sequence[Value]) -> list[Tensor]:
    """What a region passes on for these values."""
    tensors: list[Tensor] = []
    for value in state:
        if isinstance(value, Tensor):
            tensors.append(value)
        elif isinstance(value, TensorArray | Tail):
            tensors += whole(value).elements, whole(value).sizes
        else:
            need(isinstance(value, NewArray), f"a region cannot pass on {value}")
    return tensors


def _like(state: Sequence[Value], tensors: Sequence[Tensor]) -> list[Value]:
    """The reverse of `_tensors`."""
    rest = iter(tensors)

    def rebuilt(value: Value) -> Value:
        if isinstance(value, TensorArray):
            return replace(value, elements=next(rest), sizes=next(rest))
        if not isinstance(value, Tensor):
            return value
        return next(rest)

    return list(map(rebuilt, state))


@contextmanager
def _trial() -> Generator[Handler]:
    """Calls in here give types alone, and leave no trace."""
    with Streams(0), Handler(current().facts.scope()) as inference:
        yield inference


def _typed_like(value: Value, other: Value) -> Value:
    """An array that is still new takes the type of the items in `other`."""
    if isinstance(value, NewArray) and isinstance(other, TensorArray):
        return TensorArray.empty(other.elements.dtype, other.rank, other.item_shape)
    return value


def _common_item_shape(scope: SymbolScope, *values: Value) -> Shape | None:
    shapes = {value.item_shape for value in values if isinstance(value, TensorArray)}
    shape = shapes.pop() if len(shapes) == 1 else None
    if shape is not None and scope.knows(*shape):
        return shape
    return None


def import_if(site: Site) -> list[Value]:
    record = site.record
    values = site.values
    need(len(record.regions) == 2, "it needs two regions")
    places = [place for place, result in enumerate(record.results) if result.id in site.used]

    def outcome(region: Region) -> list[Value]:
        inner = values.scope()
        yielded = site.run(region, inner) if region.records else []
        return [*(yielded[place] for place in places), *(inner[variable] for variable in site.written)]

    scope = SymbolScope()
    with _trial():
        yes, no = map(outcome, record.regions)
        state = list(map(_typed_like, yes, no))
    for place, value in enumerate(state):
        if isinstance(value, TensorArray):
            state[place] = replace(value, item_shape=_common_item_shape(scope, yes[place], no[place]))

    def branch(region: Region) -> Callable[[Sequence[Tensor]], list[Tensor]]:
        return lambda _: _tensors(list(map(_typed_like, outcome(region), state)))

    condition = as_condition(values.tensor(record.operands[0]))
    if state:
        results = emit_if(condition, *map(branch, record.regions))
    else:
        results = []
    return site.delivered(places, _like(state, results))


class _Count(NamedTuple):
    """A loop that runs `trips` times, while the value at `place` of its state goes up by one from `first`."""

    place: int
    first: Dim
    trips: Dim


class _Loop:
    """Its state is the carried values that something uses, and then the outer variables that it overwrites."""

    def __init__(self, site: Site):
        need(len(site.record.regions) == 1, "it needs one region")
        self.site = site
        (self.region,) = site.record.regions
        condition, *self.operands = site.record.operands
        arguments = self.region.arguments
        results = site.record.results
        need(
            len(arguments) == len(self.operands) == len(results), "its operands, arguments and results differ in count"
        )
        self.places = [i for i in range(len(results)) if not site.used.isdisjoint((arguments[i].id, results[i].id))]
        self.condition = site.values.tensor(condition)
        self.initial = [site.values[id] for id in (*(self.operands[place] for place in self.places), *site.written)]
        self.given = list(self.initial)  # with all that is known of its arrays before the loop

    def trip(self, state: Sequence[Value]) -> tuple[Tensor, list[Value], Values]:
        """Whether to go on, the next state, and all the values of the body."""
        inner = self.site.values.scope()
        for place, value in zip(self.places, state, strict=False):
            is_stopped = not self.site.values.passes_gradient(self.operands[place])
            inner.define(replace(self.region.arguments[place], stop_gradient=is_stopped), value)
        for variable, value in zip(self.site.written, state[len(self.places) :], strict=True):
            inner.write(variable, value)
        condition, *yielded = self.site.run(self.region, inner)
        if not isinstance(condition, Tensor):
            raise Error(f"its condition must be a tensor, and is {condition}")
        return condition, [*(yielded[place] for place in self.places), *(inner[v] for v in self.site.written)], inner

    def step(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        return _tensors(self.trip(_like(self.initial, tensors))[1])

    @contextmanager
    def any_trip(self) -> Generator[list[Value]]:
        """A trial, with a state that stands for that of every trip. Each lone integer in it is a symbol."""
        with _trial() as inference:
            types = carried_types(self.step, _tensors(self.initial))
            yield _like(self.initial, [inference.tensor(_with_symbol(typed)) for typed in types])

    def settle_arrays(self) -> None:
        """Finds the type of the items of each array, and their shape if that is the same on every trip."""
        scope = SymbolScope()
        with _trial() as inference:
            first = [inference.tensor(ResultType(x.shape, x.dtype)) for x in _tensors(self.initial)]
            after = self.trip(_like(self.initial, first))[1]
        self.initial = list(map(_typed_like, self.initial, after))
        while True:
            before = list(self.initial)
            with self.any_trip() as state:
                after = self.trip(state)[1]
            for place, value in enumerate(before):
                is_uniform = isinstance(value, TensorArray) and value.item_shape is not None
                if is_uniform and _common_item_shape(scope, value, after[place]) is None:
                    self.initial[place] = replace(whole(value), item_shape=None)
            if all(old is new for old, new in zip(before, self.initial, strict=True)):
                return

    def count(self) -> _Count | None:
        """Recognises `while i < n: ...; i += 1`, which is how Paddle writes a `for`, where `n` is a known size."""
        start = self.site.values.comparisons.get(self.condition)
        if start is None:
            return None
        with self.any_trip() as state:
            condition, after, inner = self.trip(state)
        first, bound = start
        next_value, next_bound = inner.comparisons.get(condition, (None, None))
        for place, counter in enumerate(map(_known, state)):
            goes_up = counter is not None and is_symbol(counter) and _known(after[place]) == next_value == counter + 1
            if goes_up and _known(self.initial[place]) == first and next_bound == bound:
                return _Count(place, first, current().facts.larger(bound - first, 0))
        return None

    def with_tails(
        self, state: Sequence[Value], count: _Count, lasts: dict[int, Tensor | None], trial: bool
    ) -> list[Value]:
        """The state, with a `Tail` for the array at each place in `lasts`."""
        state = list(state)
        (counter,) = _tensors([state[count.place]])
        for place, last in lasts.items():
            length = whole(self.initial[place]).length() + counter.astype(INT64).reshape([1]) - count.first
            state[place] = Tail(place, length, last, trial)
        return state

    def appended_arrays(self, count: _Count) -> tuple[dict[int, Tensor | None], dict[int, Shape]]:
        """The arrays to which each trip only appends one item: each one's last item so far, and the new ones' shape."""
        lasts: dict[int, Tensor | None] = {}
        for place, array in enumerate(self.given):
            if isinstance(array, TensorArray) and current().facts.at_most(1, array.count):
                lasts[place] = array.read(full((), -1, INT64))
            elif isinstance(self.initial[place], TensorArray):
                lasts[place] = None
        while lasts:
            scope = SymbolScope()
            try:
                with self.any_trip() as state:
                    first = self._appended(state, count, lasts)
                    # Reading an appended item in place of the initial one must not change the shapes again.
                    second = self._appended(state, count, {p: None if lasts[p] is None else first[p] for p in lasts})
                for place in lasts:
                    if not _settles(scope, first[place], second[place]):
                        raise NotOnlyAppended(place)
                return lasts, {place: item.shape for place, item in first.items()}
            except NotOnlyAppended as other_use:
                del lasts[other_use.variable]
        return {}, {}

    def _appended(self, state: Sequence[Value], count: _Count, lasts: dict[int, Tensor | None]) -> dict[int, Tensor]:
        items: dict[int, Tensor] = {}
        for place, value in enumerate(self.trip(self.with_tails(state, count, lasts, True))[1]):
            if isinstance(value, Tail):
                if (value.variable, value.appended) != (place, 1) or value.last is None:
                    raise NotOnlyAppended(value.variable)
                items[place] = value.last
            elif place in lasts:
                raise NotOnlyAppended(place)
        return items

    def as_while(self) -> list[Value]:
        def body(tensors: Sequence[Tensor]) -> list[Tensor]:
            condition, state, _ = self.trip(_like(self.initial, tensors[1:]))
            return [as_condition(condition), *_tensors(state)]

        carried = [as_condition(self.condition), *_tensors(self.initial)]
        return _like(self.initial, emit_while(lambda tensors: [tensors[0]], body, carried)[1:])

    def as_scan(self, count: _Count) -> list[Value]:
        """Its trips are then a size that shapes can refer to, and the lists that it fills cost no copy on each trip."""
        lasts, shapes = self.appended_arrays(count)

        def carried(state: Sequence[Value]) -> Iterator[Value]:
            for place, value in enumerate(state):
                if place not in lasts:
                    yield value
                elif lasts[place] is None:
                    yield NewArray()  # which takes no tensor
                else:
                    yield value.last if isinstance(value, Tail) else lasts[place]

        initial = list(carried(self.initial))

        def body(tensors: Sequence[Tensor]) -> list[Tensor]:
            state = _like(initial, tensors)
            tails = {place: last if isinstance(last := state[place], Tensor) else None for place in lasts}
            after = self.trip(self.with_tails(state, count, tails, False))[1]
            return _tensors([*carried(after), *(value.last for value in after if isinstance(value, Tail))])

        results = emit_scan(body, tensors := _tensors(initial), [positions(count.trips)])
        state = _like(initial, results)
        for place, rows in zip(lasts, results[len(tensors) :], strict=True):
            before = _typed_like(self.given[place], self.initial[place])
            state[place] = whole(before) + TensorArray.of_rows(rows.reshape([count.trips, *shapes[place]]))
        return state


def _settles(scope: SymbolScope, first: Tensor, second: Tensor) -> bool:
    """Whether the items of the first two trips have one shape. That a size does not broadcast up is required.

    `nn.RNN` masks its state by the lengths, and nothing else says that there are as many lengths as samples.
    """
    facts = current().facts
    pairs = list(zip(first.shape, second.shape, strict=True))
    if not scope.knows(*first.shape, *second.shape):
        return False
    if not all(a == b or (facts.can_require(a, b) and not isinstance(a, int) and bcast(a, b) == b) for a, b in pairs):
        return False
    for a, b in pairs:
        facts.require(a, "==", b)
    return True


def _with_symbol(typed: ResultType) -> ResultType:
    if typed.dtype.kind != "i" or typed.shape not in ((), (1,)):
        return typed
    return typed._replace(elements=as_objects([current().facts.fresh(signed=True)], typed.shape))


def _known(value: Value) -> "Dim | None":
    """The integer that a tensor of one element is known to hold."""
    is_known = isinstance(value, Tensor) and value.elements is not None and value.size == 1
    return value.elements.item() if is_known else None  # pyright: ignore


def import_while(site: Site) -> list[Value]:
    loop = _Loop(site)
    if any(isinstance(value, NewArray | TensorArray) for value in loop.initial):
        loop.settle_arrays()
    count = loop.count()
    if count:
        return site.delivered(loop.places, loop.as_scan(count))
    return site.delivered(loop.places, loop.as_while())


def import_pylayer(site: Site) -> list[Value]:
    """Its forward pass, in line."""
    return site.run(site.record.regions[0], site.values)


REGION_OPS: dict[str, Callable[[Site], list[Value]]] = {
    "if": import_if,
    "while": import_while,
    "pylayer": import_pylayer,
}
