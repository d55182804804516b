"""The meanings of the primitives that gather, scatter and sort."""

from ....dialects import pd
from ....dialects.core.dtypes import BOOL, INT64, lowest
from .algebra import alias, at_most, choice, in_range, index_of, is_positive, is_zero, variable
from .constants import Constants
from .elementwise import compared, maximum
from .meaning import Result, meaning
from .movement import listed, replaced
from .reductions import largest
from .sizes import holds, require, require_shape, settled
from .terms import ZERO, Term, Undecided, as_term, multiplied
from .values import Index, Need, Role, SymbolicTensor, Value, exact, for_all, masked, select, total


def _wrapped(index: Value, size: Term) -> Term:
    return alias(index.term + is_positive(-index.term) * size)


def _checked(indices: SymbolicTensor, size: Term) -> tuple[Need, ...]:
    variables = indices.variables("c")
    index = indices[index_of(variables)]
    in_bounds = index.needing(Role.DOMAIN, at_most(-size, index.term)).needing(
        Role.DOMAIN, is_positive(size - index.term)
    )
    return for_all(variables, in_bounds.needs)


def _require_within(indices: SymbolicTensor, arr: SymbolicTensor, axis: int) -> None:
    pairs = zip(replaced(indices.shape, axis), replaced(arr.shape, axis), strict=True)
    require(all(holds(at_most(count, size)) for count, size in pairs))


@meaning(pd.take_along_axis, linear=[["arr"]])
def take_along_axis(arr: SymbolicTensor, indices: SymbolicTensor, axis: int) -> Result:
    _require_within(indices, arr, axis)
    size = arr.shape[axis]
    return Result(indices.shape, lambda i: arr[replaced(i, axis, _wrapped(indices[i], size))], _checked(indices, size))


@meaning(pd.index_select, linear=[["x"]])
def index_select(x: SymbolicTensor, index: SymbolicTensor, axis: int) -> Result:
    size = x.shape[axis]
    shape = replaced(x.shape, axis, *index.shape)
    return Result(shape, lambda i: x[replaced(i, axis, _wrapped(index[i[axis],], size))], _checked(index, size))


@meaning(pd.index_add, linear=[["x", "add_value"]])
def index_add(x: SymbolicTensor, index: SymbolicTensor, add_value: SymbolicTensor, axis: int) -> Result:
    size = x.shape[axis]
    require_shape(add_value.shape, replaced(x.shape, axis, *index.shape))

    def element(i: Index) -> Value:
        def addend(k: Index) -> Value:
            return masked(is_zero(_wrapped(index[k], size) - i[axis]), lambda: add_value[replaced(i, axis, *k)])

        return x[i] + total(index.shape, addend)

    return Result(x.shape, element, _checked(index, size))


@meaning(pd.put_along_axis, linear=[["arr", "values"]])
def put_along_axis(
    arr: SymbolicTensor, indices: SymbolicTensor, values: SymbolicTensor, axis: int, reduce: str, constant: Constants
) -> Result:
    if reduce not in ("add", "assign", "amax") or (arr.dtype == BOOL and reduce == "add"):
        raise Undecided(f'it has no meaning here with reduce="{reduce}"')
    _require_within(indices, arr, axis)
    require_shape(values.shape, indices.shape)
    size = arr.shape[axis]
    along = (indices.shape[axis],)

    def element(i: Index) -> Value:
        def lands(k: Index) -> Term:
            return is_zero(_wrapped(indices[replaced(i, axis, *k)], size) - i[axis])

        def update(k: Index) -> Value:
            return values[replaced(i, axis, *k)]

        def updated() -> Value:
            if reduce == "add":
                return arr[i] + total(along, lambda k: masked(lands(k), lambda: update(k)))
            if reduce == "amax":
                least = constant(lowest(arr.dtype), arr.dtype)
                return maximum(
                    arr[i], largest(along, lambda k: select(lands(k), lambda: update(k), lambda: least), least)
                )
            last = largest(along, lambda k: Value(lands(k) * (k[0] + 1) - 1), exact(-1))
            return select(at_most(ZERO, last.term), lambda: update((last.term,)), lambda: arr[i]).after(last)

        covered = map(in_range, replaced(i, axis), replaced(indices.shape, axis))
        return select(multiplied(covered), updated, lambda: arr[i])

    return Result(arr.shape, element, _checked(indices, size))


@meaning(pd.argsort)
def argsort(x: SymbolicTensor, axis: int, descending: bool, stable: bool) -> list[Result]:
    """Some order, which depends only on the row, and changes only where two of its elements cross."""

    def order(index: Index) -> Value:
        over = variable(x.shape[axis])
        other = variable(x.shape[axis])
        element, rival = (x[replaced(index, axis, each.term)] for each in (over, other))
        place = choice(f"argsort {descending}", [over], element.term, 0, index[axis])
        return Value(place, for_all([over, other], compared(at_most, element, rival).needs))

    def sorted_element(index: Index) -> Value:
        return x[replaced(index, axis, orders[index].term)].after(orders[index])

    orders = SymbolicTensor(x.shape, INT64, order)
    return [Result(x.shape, sorted_element), Result(x.shape, orders.__getitem__)]


@meaning(pd.nonzero)
def nonzero(condition: SymbolicTensor) -> Result:
    """As many indices as there are true elements, which depend only on the condition."""
    count = total(condition.shape, condition.__getitem__)

    def element(index: Index) -> Value:
        variables = list(map(variable, condition.shape))
        truth = condition[index_of(variables)].term
        coordinates = [Value(choice("nonzero", variables, truth, axis, index[0])) for axis in range(condition.rank)]
        return listed(coordinates, index[1])

    return Result((settled(count.term), as_term(condition.rank)), element, count.needs)
