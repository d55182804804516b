"""Making complex tensors and taking them apart, and what ordinary ops do with one.

These are functions and not ops: a complex tensor is a pair of real ones, so the IR holds only arithmetic on those.
"""

import builtins
from collections.abc import Callable, Iterable
from functools import partial

from ..core.complex import PART_DTYPES, Complex
from ..core.op import Op
from ..core.params import SCALAR, lift
from ..core.schema import flatten
from ..core.tape import zeros_like
from ..core.tensor import Tensor
from ..core.traits import MovesData
from ..core.user_code import entry_point
from ..errors import need
from . import arithmetic, casts, indexing, linalg, logic, movement, reduction, scans, sources, unary, views
from .constraints import as_float, require_equal
from .contraction import einsum
from .trigonometry import atan2, cos, sin


@entry_point
def complex(real: object, imag: object) -> Tensor:
    """The complex tensor with these parts, which broadcast."""
    first = lift(real, imag if isinstance(imag, Tensor) else None)
    return Complex(*movement.broadcast_tensors([first, lift(imag, first)]))


@entry_point
def real(x: Tensor) -> Tensor:
    """The real part."""
    if not isinstance(x, Complex):
        return x
    return x.real


@entry_point
def imag(x: Tensor) -> Tensor:
    """The imaginary part, which is 0 for a real tensor."""
    if isinstance(x, Complex):
        return x.imag
    return zeros_like(x)


@entry_point
def conj(x: Tensor) -> Tensor:
    """The complex conjugate."""
    if not isinstance(x, Complex):
        return x
    return Complex(x.real, -x.imag)


@entry_point
def as_complex(x: Tensor) -> Tensor:
    """The last axis of `x`, of size 2, holds the parts."""
    need(x.ndim, "as_complex needs a last axis of size 2")
    require_equal(x.shape[-1], 2)
    pairs = x.reshape([*x.shape[:-1], 2])
    return Complex(pairs[..., 0], pairs[..., 1])


@entry_point
def as_real(x: Tensor) -> Tensor:
    """The parts, along a new last axis."""
    return movement.stack([real(x), imag(x)], -1)


def promoted(*values: object) -> list[Complex]:
    """Tensors and numbers as complex tensors of one dtype."""
    tensors = [real(value) for value in values if isinstance(value, Tensor)]
    like = builtins.max(map(as_float, tensors), key=lambda x: x.dtype.itemsize)

    def as_pair(value: object) -> Complex:
        if isinstance(value, builtins.complex):
            return Complex(lift(value.real, like), lift(value.imag, like))
        x = value if isinstance(value, Tensor) else lift(value, like)
        return Complex(real(x).astype(like.dtype), imag(x).astype(like.dtype))

    return list(map(as_pair, values))


def _complex_form(*ops: Op[object]) -> Callable[[Callable[..., object]], None]:
    def register(function: Callable[..., object]) -> None:
        for op in ops:
            op.complex_form = function

    return register


FILLERS = ("value", "values", "pad_value", "padding_value")  # attributes that hold elements
LINEAR_OPS = [
    *(arithmetic.add, arithmetic.subtract, arithmetic.add_n, logic.where, casts.share_data, scans.cumsum),
    *(reduction.sum, reduction.mean, reduction.mean_all, reduction.reduce_as),
    *(indexing.gather, indexing.gather_nd, indexing.index_add, indexing.scatter, indexing.scatter_nd_add),
]


def extend_linear_ops(ops: Iterable[Op[object]]) -> None:
    for op in ops:
        if op.complex_form is None and (op.has(MovesData) or op in LINEAR_OPS):
            op.complex_form = partial(_part_by_part, op)


def _part_by_part(op: Op[object], *positional: object, **named: object) -> object:
    """For an op that is linear in its values, or only moves them. A number that it adds or fills in is real."""
    given = dict(zip(op.names, positional, strict=False)) | named
    reals = dict(given)
    imags = dict(given)
    operands: dict[str, list[object]] = {}
    for name, value in given.items():
        kind = op.names[name].kind
        if value is not None and kind.differentiable and kind is not SCALAR:
            if kind.stored == "operands" and isinstance(value, Iterable):
                operands[name] = list(value)
            else:
                operands[name] = [value]
        elif value is not None and (kind is SCALAR or name in FILLERS):
            imags[name] = [0.0] * len(value) if isinstance(value, list | tuple) else 0.0
    pairs = iter(promoted(*flatten(operands.values())))
    for name, values in operands.items():
        parts = [next(pairs) for _ in values]
        if op.names[name].kind.stored == "operands":
            reals[name] = [z.real for z in parts]
            imags[name] = [z.imag for z in parts]
        else:
            reals[name] = parts[0].real
            imags[name] = parts[0].imag
    first = op(**reals)
    second = op(**imags)
    if isinstance(first, list) and isinstance(second, list):
        return list(map(Complex, first, second))
    need(isinstance(first, Tensor), f"{op} does not take complex tensors")
    return Complex(lift(first), lift(second))


@_complex_form(views.as_strided)
def _as_strided(input: Complex, dims: object, stride: object, offset: int = 0, itemsize: int = 0) -> object:
    return _part_by_part(views.as_strided, input, dims, stride, offset, itemsize or input.dtype.itemsize)


@_complex_form(arithmetic.multiply)
def _multiply(x: object, y: object) -> Tensor:
    if _is_real(x) or _is_real(y):  # a factor with no imaginary part must not turn an infinity into NaN
        a, b = promoted(x, y) if _is_real(y) else promoted(y, x)
        return Complex(a.real * b.real, a.imag * b.real)
    a, b = promoted(x, y)
    return Complex(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)


def _is_real(value: object) -> bool:
    return not isinstance(value, Complex | builtins.complex)


def _in_own_unit(z: Complex) -> tuple[Tensor, Tensor, Tensor]:
    """The parts over the larger of them, so that their squares stay in range, and that unit."""
    larger = casts.share_data(arithmetic.maximum(abs(z.real), abs(z.imag)))
    unit = logic.where((larger == 0) | logic.isinf(larger), 1, larger)
    return z.real / unit, z.imag / unit, unit


@_complex_form(arithmetic.divide)
def _divide(x: object, y: object) -> Tensor:
    a, b = promoted(x, y)
    if _is_real(y):
        return Complex(a.real / b.real, a.imag / b.real)
    c, d, unit = _in_own_unit(b)
    size = (c * c + d * d) * unit
    return Complex((a.real * c + a.imag * d) / size, (a.imag * c - a.real * d) / size)


@_complex_form(unary.reciprocal)
def _reciprocal(x: Complex) -> Tensor:
    return 1.0 / x


@_complex_form(unary.square)
def _square(x: Complex) -> Tensor:
    return x * x


@_complex_form(unary.abs)
def _modulus(x: Complex) -> Tensor:
    """The length of the pair of parts, in the steps of the Euclidean norm in `reduction`. Its gradient at 0 is 0."""
    held = casts.share_data
    a, b, unit = _in_own_unit(x)
    square = a * a + b * b
    length = unary.sqrt(logic.where(square == 0, 1, square))
    product = (x.real - held(x.real)) * (a + held(a)) + (x.imag - held(x.imag)) * (b + held(b))
    change = logic.where(logic.isfinite(length), product / (length + held(length)), 0)
    return logic.where(square == 0, 0, held(length) * unit + change)


@_complex_form(unary.angle)
def _angle(x: Complex) -> Tensor:
    return atan2(x.imag, x.real)


@_complex_form(unary.exp)
def _exp(x: Complex) -> Tensor:
    size = unary.exp(x.real)
    return Complex(size * cos(x.imag), size * sin(x.imag))


@_complex_form(unary.log)
def _log(x: Complex) -> Tensor:
    return Complex(unary.log(abs(x)), unary.angle(x))


@_complex_form(arithmetic.pow)
def _power(x: Complex, y: float = 1.0) -> Tensor:
    if y < 0:
        return unary.reciprocal(x**-y)
    if y % 1:
        size = abs(x) ** y
        turn = unary.angle(x) * y
        return Complex(size * cos(turn), size * sin(turn))
    if y < 2:
        if y == 0:
            return sources.full_like(x, 1)
        return x
    if y % 2:
        return x * x ** (y - 1)
    return unary.square(x ** (y // 2))


@_complex_form(unary.sqrt)
def _sqrt(x: Complex) -> Tensor:
    return x**0.5


@_complex_form(arithmetic.scale)
def _scale(x: Complex, scale: object = 1.0, bias: float = 0.0, bias_after_scale: bool = True) -> Tensor:
    if type(scale) is Tensor:
        factor = sources.scalar(scale, x.real.dtype)
    else:
        factor = scale
    if bias_after_scale:
        return x * factor + bias
    return (x + bias) * factor


def _bilinear(product: Callable[[Tensor, Tensor], Tensor], x: Tensor, y: Tensor) -> Tensor:
    a, b = promoted(x, y)
    return Complex(product(a.real, b.real) - product(a.imag, b.imag), product(a.real, b.imag) + product(a.imag, b.real))


@_complex_form(linalg.matmul, linalg.bmm)
def _matmul(x: Tensor, y: Tensor, transpose_x: bool = False, transpose_y: bool = False) -> Tensor:
    return _bilinear(partial(linalg.matmul, transpose_x=transpose_x, transpose_y=transpose_y), x, y)


@_complex_form(einsum)
def _einsum(x: list[Tensor], equation: str) -> Tensor:
    """It is linear in each operand, so the first complex one is split into its parts, and then the next."""
    place, z = next((place, z) for place, z in enumerate(x) if isinstance(z, Complex))
    others = [each if isinstance(each, Complex) else each.astype(z.real.dtype) for each in x]
    by_real, by_imag = promoted(
        *(einsum([*others[:place], part, *others[place + 1 :]], equation) for part in (z.real, z.imag))
    )
    return Complex(by_real.real - by_imag.imag, by_real.imag + by_imag.real)


@_complex_form(logic.equal)
def _equal(x: object, y: object) -> Tensor:
    a, b = promoted(x, y)
    return (a.real == b.real) & (a.imag == b.imag)


@_complex_form(logic.not_equal)
def _not_equal(x: object, y: object) -> Tensor:
    return ~logic.equal(x, y)


@_complex_form(casts.cast)
def _cast(x: Tensor, dtype: object) -> Tensor:
    """To a real dtype, it gives the real part."""
    if dtype in PART_DTYPES:
        return Complex(real(x).astype(PART_DTYPES[dtype]), imag(x).astype(PART_DTYPES[dtype]))
    if dtype == "bool":
        return x != 0
    return casts.cast(real(x), dtype)


@_complex_form(sources.full)
def _full(shape: object, value: builtins.complex, dtype: object = "complex64") -> Tensor:
    need(dtype in PART_DTYPES, f"{value} is not a value of {dtype}")
    return Complex(
        sources.full(shape, value.real, PART_DTYPES[dtype]), sources.full(shape, value.imag, PART_DTYPES[dtype])
    )


@_complex_form(sources.full_with_tensor)
def _full_with_tensor(value: Tensor | builtins.complex, shape: object, dtype: object = "complex64") -> Tensor:
    if isinstance(value, Tensor):
        return movement.expand(casts.cast(value.reshape([]), dtype), shape)
    return sources.full(shape, value, dtype)


@_complex_form(sources.full_like)
def _full_like(x: Tensor, value: Tensor | builtins.complex, dtype: object = None) -> Tensor:
    if dtype is None:
        dtype = x.dtype
    return sources.full_with_tensor(value, x.shape, dtype)


for _op in (sources.shape, sources.shape64, sources.numel):
    _complex_form(_op)(lambda *given, op=_op, **named: op(real(*given, *named.values())))
