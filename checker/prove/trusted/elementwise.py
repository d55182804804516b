"""The meanings of the elementwise primitives, over the reals and the integers."""

from collections.abc import Callable
from fractions import Fraction

from ....dialects import pd
from ....dialects.core.dtypes import BOOL, FLOATS, DType
from . import algebra
from .algebra import at_most, either, index_of, is_positive, is_zero, power
from .meaning import Result, meaning
from .sizes import broadcast_shapes
from .terms import ZERO, Kind, Term, Undecided
from .values import Index, Role, Sign, SymbolicTensor, Value, computed, exact, for_all, select

ONE = exact(1)


def stretched(x: SymbolicTensor, index: Index) -> Value:
    """The element that broadcasts to an index. An axis of size 1 ignores its place."""
    return x[index[len(index) - x.rank :]]


def each(function: Callable[..., Value], *operands: SymbolicTensor) -> Result:
    shape = broadcast_shapes(*(x.shape for x in operands))
    return Result(shape, lambda index: function(*(stretched(x, index) for x in operands)))


def compared(condition: Callable[[Term, Term], Term], x: Value, y: Value) -> Value:
    difference = x.term - y.term
    result = Value(condition(x.term, y.term), sign=Sign.NOT_NEGATIVE).after(x, y)
    if difference.is_integer:
        return result
    return result.needing(Role.KINK, difference)


def below(x: Value, y: Value) -> Value:
    return compared(lambda a, b: is_positive(b - a), x, y)


def equal(x: Value, y: Value) -> Value:
    return compared(lambda a, b: is_zero(a - b), x, y)


def chosen(condition: Value, x: Callable[[], Value], y: Callable[[], Value]) -> Value:
    return select(condition.term, x, y).after(condition)


def in_one_piece(x: Value) -> Value:
    return Value(algebra.alias(x.term), x.needs, x.sign)


def maximum(x: Value, y: Value) -> Value:
    larger = chosen(below(x, y), lambda: y, lambda: x)
    return Value(larger.term, larger.needs, max(x.sign, y.sign))


def absolute(x: Value) -> Value:
    if x.sign:
        return x
    size = chosen(below(exact(0), x), lambda: x, lambda: -x)
    return Value(size.term, size.needs, Sign.NOT_NEGATIVE)


def positive(x: Value) -> Value:
    """Require that a value is positive. If its sign shows that already, it becomes a lemma."""
    if x.sign is Sign.POSITIVE:
        return x.needing(Role.LEMMA, is_positive(x.term))
    return x.needing(Role.DOMAIN, is_positive(x.term))


def inverse(x: Value) -> Value:
    if x.sign is Sign.POSITIVE:
        x = positive(x)
    else:
        x = x.needing(Role.DOMAIN, 1 - is_zero(x.term))
    return computed(power(x.term, -1), x, sign=x.sign)


def floor(x: Value) -> Value:
    whole = algebra.floor(x.term)
    return computed(whole, x).needing(Role.KINK, x.term - whole)


def exp(x: Value) -> Value:
    return computed(algebra.exp(x.term), x, sign=Sign.POSITIVE)


def log(x: Value) -> Value:
    return computed(algebra.log(x.term), positive(x))


def tanh(x: Value) -> Value:
    return ONE + exact(-2) * inverse(exp(x + x) + ONE)


def raised(x: Value, y: Value) -> Value:
    """Raise `x` to the power `y`. A negative base is in the domain only with a constant exponent that is whole."""
    exponent = y.term.value
    if exponent is not None and exponent.denominator == 1:
        return _whole_power(x, y, int(exponent))
    if x.sign is Sign.POSITIVE:
        return exp(y * log(x))
    result = chosen(below(exact(0), x), lambda: exp(y * log(x)), lambda: equal(y, exact(0)))
    result = computed(result.term, result, x, y, sign=Sign.NOT_NEGATIVE)
    if exponent is not None and exponent > 0:
        return result.needing(Role.DOMAIN, at_most(ZERO, x.term))
    if exponent is not None:
        return result.needing(Role.DOMAIN, is_positive(x.term))
    domain = either(is_positive(x.term), is_zero(x.term) * at_most(ZERO, y.term))
    return result.needing(Role.DOMAIN, domain, says="is a positive base, or 0 and an exponent that is not negative")


def _whole_power(x: Value, y: Value, exponent: int) -> Value:
    sign = x.sign
    if exponent % 2 == 0:
        sign = max(sign, Sign.NOT_NEGATIVE)
    if exponent == 0:
        return computed(ONE.term, x, y, sign=sign)
    if exponent < 0:
        x = inverse(x)
    return computed(power(x.term, abs(exponent)), x, y, sign=sign)


def atan2(x: Value, y: Value) -> Value:
    """Give the angle of `(y, x)`. It jumps where `x` changes sign and `y` is not positive."""
    angle = computed(algebra.atom(Kind.ATAN2, x.term, y.term), x, y)
    at_cut = select(at_most(y.term, ZERO), lambda: equal(x, exact(0)), lambda: ONE)
    at_origin = select(is_zero(x.term), lambda: equal(y, exact(0)), lambda: ONE)
    return angle.after(at_cut, at_origin)


def _unary(function: Callable[[Value], Value]) -> Callable[[SymbolicTensor], Result]:
    return lambda x: each(function, x)


def _binary(function: Callable[[Value, Value], Value]) -> Callable[[SymbolicTensor, SymbolicTensor], Result]:
    return lambda x, y: each(function, x, y)


meaning(pd.abs)(_unary(absolute))
meaning(pd.floor)(_unary(floor))
meaning(pd.exp)(_unary(exp))
meaning(pd.expm1)(_unary(lambda x: exp(x) + -ONE))
meaning(pd.log)(_unary(log))
meaning(pd.log1p)(_unary(lambda x: log(ONE + x)))
meaning(pd.sqrt)(_unary(lambda x: raised(x, exact(Fraction(1, 2)))))
meaning(pd.tanh)(_unary(tanh))
meaning(pd.sin)(_unary(lambda x: computed(algebra.odd(Kind.SIN, x.term), x)))
meaning(pd.cos)(_unary(lambda x: computed(algebra.cos(x.term), x)))
meaning(pd.erf)(_unary(lambda x: computed(algebra.odd(Kind.ERF, x.term), x)))

meaning(pd.add, linear=[["x", "y"]])(_binary(lambda x, y: x + y))
meaning(pd.subtract, linear=[["x", "y"]])(_binary(lambda x, y: x + -y))
meaning(pd.multiply, linear=[["x"], ["y"]])(_binary(lambda x, y: x * y))
meaning(pd.divide, linear=[["x"]])(_binary(lambda x, y: x * inverse(y)))
meaning(pd.remainder)(_binary(lambda x, y: x + -(y * floor(x * inverse(y)))))
meaning(pd.maximum)(_binary(maximum))
meaning(pd.atan2)(_binary(atan2))
meaning(pd.equal)(_binary(equal))
meaning(pd.less_than)(_binary(below))
meaning(pd.less_equal)(_binary(lambda x, y: compared(at_most, x, y)))


@meaning(pd.share_data)
def share_data(x: SymbolicTensor, detach: Callable[[Term], Term]) -> Result:
    return each(lambda value: Value(detach(value.term), value.needs, value.sign), x)


@meaning(pd.elementwise_pow)
def elementwise_pow(x: SymbolicTensor, y: SymbolicTensor) -> Result:
    if x.dtype not in FLOATS:
        raise Undecided("powers of integers have no meaning here")
    return each(raised, x, y)


@meaning(pd.floor_divide)
def floor_divide(x: SymbolicTensor, y: SymbolicTensor) -> Result:
    shape, element, _ = each(lambda a, b: Value(algebra.quotient(a.term, b.term)).after(a, b), x, y)
    variables = SymbolicTensor(shape, x.dtype, element).variables("c")
    divisor = stretched(y, index_of(variables))
    return Result(shape, element, for_all(variables, divisor.needing(Role.DOMAIN, 1 - is_zero(divisor.term)).needs))


@meaning(pd.where, linear=[["x", "y"]])
def where(condition: SymbolicTensor, x: SymbolicTensor, y: SymbolicTensor) -> Result:
    def element(index: Index) -> Value:
        value = chosen(stretched(condition, index), lambda: stretched(x, index), lambda: stretched(y, index))
        if x.dtype in FLOATS:
            return value
        return in_one_piece(value)

    return Result(broadcast_shapes(condition.shape, x.shape, y.shape), element)


@meaning(pd.cast, linear=[["x"]])
def cast(x: SymbolicTensor, dtype: DType) -> Result:
    def converted(value: Value) -> Value:
        if dtype == BOOL:
            return compared(lambda a, b: 1 - is_zero(a - b), value, exact(0))
        if dtype in FLOATS or value.term.is_integer:
            return value
        return chosen(below(value, exact(0)), lambda: -floor(-value), lambda: floor(value))

    return each(converted, x)
