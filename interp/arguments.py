"""The checks at the door of a program: dtypes, shapes, dim names, and all that its proofs assume."""

from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache

import numpy as np

from ..dialects.core.dtypes import FLOATS, Array, describe
from ..dialects.errors import Error, need, printable, suggest
from ..dialects.ir.signature import Argument, Signature
from ..dialects.shapes.dims import Dim, Expr, is_symbol, static, substitute, symbols

_RELATIONS = {"==": "to equal", "<=": "to be at most", "~": "to broadcast with"}


class ArgumentChecker:
    """Binds each dim name to a size, and holds the arguments against the signature. Shapes seen before are quick."""

    def __init__(self, signature: Signature):
        self.signature = signature
        self.inputs = signature.inputs
        self.weights = signature.weights
        self.sizes = lru_cache(maxsize=256)(self._sizes)

    def in_order(self, positional: Sequence[object], named: Mapping[str, object]) -> Sequence[object]:
        """The arguments of a call, all by position."""
        if not named:
            return positional
        names = [argument.name for argument in self.inputs]
        for name in named:
            need(name in names, f"the program has no argument {printable(name)!r}; {suggest(name, names)}")
            need(names.index(name) >= len(positional), f"the argument {printable(name)} is given twice")
        rest = self.inputs[len(positional) :]
        for argument in rest:
            need(argument.name in named, f"the argument {argument} is not given")
        return [*positional, *(named[argument.name] for argument in rest)]

    def __call__(
        self, values: Sequence[object], parameters: Mapping[str, object]
    ) -> tuple[list[Array], dict[str, int]]:
        """The arrays for all arguments, and the size that each symbol stands for."""
        if len(values) != len(self.inputs):
            listing = ", ".join(map(str, self.inputs))
            raise Error(f"the program takes {len(self.inputs)} arguments ({listing}), and got {len(values)}")
        for weight in self.weights:
            if weight.name not in parameters:
                raise Error(f"there is no value for the parameter {weight}")
        if any(value is None for value in values):
            values = self._with_zeros(values)
        values = [*values, *(parameters[weight.name] for weight in self.weights)]
        arguments = self.signature.arguments
        if self.signature.dtypes:
            values = [_narrowed(*pair, self.signature.dtypes) for pair in zip(arguments, values, strict=True)]
        arrays = list(map(_as_array, arguments, values))
        held = tuple(tuple(x.ravel().tolist()) for a, x in zip(arguments, arrays, strict=True) if a.elements)
        return arrays, self.sizes(tuple(array.shape for array in arrays), held)

    def _with_zeros(self, values: Sequence[object]) -> list[object]:
        """A cotangent of None stands for zeros."""
        pairs = list(zip(self.inputs, values, strict=True))
        absent = [argument for argument, value in pairs if value is None and argument.role == "cotangent"]
        given = {argument: _as_array(argument, value) for argument, value in pairs if argument not in absent}
        sizes = {str(dim): size for a, x in given.items() for dim, size in zip(a.shape, x.shape, strict=False)}
        zeros = {a: np.zeros([max(size, 0) for size in static(*a.shape_of_zeros(sizes))], a.dtype) for a in absent}
        return [(given | zeros)[argument] for argument in self.inputs]

    def _sizes(self, shapes: tuple[tuple[int, ...], ...], held: tuple[tuple[int, ...], ...]) -> dict[str, int]:
        places: list[tuple[Dim, int, str]] = []  # what is declared, what is there, and where
        contents = iter(held)
        for argument, shape in zip(self.signature.arguments, shapes, strict=True):
            fixed = (dim == size for dim, size in zip(argument.shape, shape, strict=False) if isinstance(dim, int))
            if len(shape) != len(argument.shape) or not all(fixed):
                raise Error(f"the argument {argument} is given {describe(shape, argument.dtype)}")
            for axis, (dim, size) in enumerate(zip(argument.shape, shape, strict=True)):
                places.append((dim, size, f"axis {axis} of {argument.name} {list(shape)}"))
            if argument.elements:
                for index, (dim, size) in enumerate(zip(argument.elements, next(contents), strict=True)):
                    need(size >= 0, f"{argument.name} holds sizes, and {size} is not one")
                    places.append((dim, size, f"element {index} of {argument.name}"))
        sizes: dict[str, int] = {}
        origins: dict[str, str] = {}
        for dim, size, place in places:
            if is_symbol(dim) and str(dim) not in sizes:
                sizes[str(dim)] = size
                origins[str(dim)] = place

        def sources(*dims: Dim) -> str:
            return " and ".join(f"{name} is {sizes[name]} ({origins[name]})" for name in sorted(symbols(*dims)))

        def check_places(simple: bool) -> None:
            for dim, size, place in places:
                if (str(dim) in sizes) == simple and (expected := substitute(dim, sizes)) != size:
                    why = f" ({dim}), as {sources(dim)}" if isinstance(dim, Expr) else ""
                    raise Error(f"{place} has size {size}, and must be {expected}{why}")

        # A compound dim can be computed only once the requirements hold.
        check_places(simple=True)
        for requirement, reason in self.signature.requirements.items():
            if not requirement.holds(sizes):
                left, relation, right = requirement
                raise Error(f"{reason} needs {left} {_RELATIONS[relation]} {right}, but {sources(left, right)}")
        check_places(simple=False)
        return sizes


def _as_array(argument: Argument, value: object) -> Array:
    """An array must have the declared dtype. Python's numbers are converted to it, and for a weight NumPy's too."""
    if type(value) is np.ndarray and value.dtype == argument.dtype:
        return value
    need(value is not None, f"the argument {argument} is given None, which only a cotangent of the last vjp may be")
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise Error(f"the argument {argument} is not given an array: {error}") from None
    is_number = not hasattr(value, "dtype") or (argument.is_weight and isinstance(value, np.generic))
    if array.dtype.kind == "c" and (argument.is_complex or argument.role == "cotangent"):
        array = np.stack([np.real(array), np.imag(array)], -1)
    if array.dtype.newbyteorder("=") == argument.dtype or (is_number and _fits(array, argument)):
        return array.astype(argument.dtype)
    raise Error(f"the argument {argument} is given {describe(array.shape, array.dtype)}")


def _narrowed(argument: Argument, value: object, dtypes: Collection[str]) -> object:
    """A program for a target without some dtype still takes arrays of it, if their values fit."""
    if not hasattr(value, "dtype") or (array := np.asarray(value)).dtype.name in dtypes:
        return value
    are_floats = array.dtype in FLOATS and argument.dtype in FLOATS
    if not are_floats and not (array.dtype.kind in "iu" and argument.dtype.kind == "i"):
        return value
    with np.errstate(over="ignore"):
        narrow = array.astype(argument.dtype)
    if are_floats:
        overflows = np.isinf(narrow) & np.isfinite(array)
    else:
        overflows = narrow != array
    if overflows.any():
        raise Error(f"the argument {argument} is given {array[overflows][0]}, which overflows {argument.dtype}")
    return narrow


def _fits(array: Array, argument: Argument) -> bool:
    if argument.dtype in FLOATS:
        return array.dtype.kind in "if"
    return not array.size or (array.dtype.kind == "i" and np.array_equal(array.astype(argument.dtype), array))


def detached(results: Sequence[Array], arguments: Sequence[Array], saved: Collection[int] = ()) -> list[Array]:
    """The results as plain writable arrays that share memory with no argument and with no other result.

    Those that are `saved` for a backward program stay as they are, since a copy of an input would cost memory.
    """
    owners = {id(owner_of(array)) for array in arguments}
    arrays: list[Array] = []
    for index, array in enumerate(results):
        if index in saved:
            arrays.append(next((arrays[i] for i in range(index) if results[i] is array), array))
            continue
        owner = owner_of(array)
        own = id(owner) not in owners and array.flags.c_contiguous and array.flags.writeable
        arrays.append(array if own and getattr(owner, "nbytes", None) == array.nbytes else np.array(array, order="C"))
        owners.add(id(owner))
    return arrays


def owner_of(array: object) -> object:
    while (base := getattr(array, "base", None)) is not None:
        array = base
    return array
