"""A whole function as a function of JAX arrays."""

from collections.abc import Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from xdsl.dialects.builtin import ModuleOp

from ...dialects.core.dtypes import INT64, describe
from ...dialects.core.handler import ResultType
from ...dialects.core.tensor import Tensor
from ...dialects.errors import Error, need
from ...dialects.ir.replay import replay as replay_block
from ...dialects.ir.signature import Argument, Signature, main_function, need_only_pd_ops
from ...dialects.shapes.dims import Dim, Shape, is_symbol, substitute, symbol
from ...interp.arguments import ArgumentChecker
from . import control, elementwise, indexing, library, movement, windows  # noqa: F401  # each fills the tables
from .replay import Replay, Size, SizeFromData, with_shape


class JaxFunction:
    """`f(parameters, seed, *inputs)`, which returns a tuple of all the program's results.

    It computes in the program's own dtypes whether or not JAX's x64 is on, since indices and random bits need 64.
    Arguments and results have the dtypes that JAX uses outside.
    """

    def __init__(self, module: ModuleOp):
        self.func = main_function(module)
        need_only_pd_ops(self.func, "run on JAX")
        self.signature = Signature.read(self.func)
        self.checker = ArgumentChecker(self.signature)
        self.__name__ = "main"

    def __call__(self, parameters: Mapping[str, Array], seed: int | Array, *inputs: Array) -> tuple[Array, ...]:
        declared = self.signature.inputs
        listing = ", ".join(["parameters", "seed", *map(str, declared)])
        need(isinstance(parameters, Mapping) and len(inputs) == len(declared), f"the function takes ({listing})")
        for weight in self.signature.weights:
            need(weight.name in parameters, f"there is no value for the parameter {weight}")
        values = [*inputs, *(parameters[weight.name] for weight in self.signature.weights)]
        for argument, value in zip(self.signature.arguments, values, strict=True):
            _need_dtype(argument, value)
        is_integer = isinstance(seed, int) or (np.shape(seed) == () and jnp.issubdtype(seed.dtype, np.integer))
        need(is_integer, "seed must be an integer, and not a key of jax.random")
        results, _ = self.with_failure(values, seed)
        return tuple(_as_outside(result) for result in results)

    def with_failure(self, values: Sequence[Array], seed: int | Array) -> tuple[list[Array], Array]:
        """Return the results, and whether the interpreter would have raised, as at an index that is out of range."""
        with jax.enable_x64(True):
            if isinstance(seed, int):
                seed = np.array(seed % 2**64, np.uint64).view(INT64)  # pyright: ignore[reportAssignmentType]
            try:
                return self._replayed(values, Replay(jnp.asarray(seed, INT64)))
            except Error as error:
                if not _is_size_from_data(error):
                    raise
            return self._replayed(values, Replay(jnp.asarray(seed, INT64), unrolls_loops=True))

    def _replayed(self, values: Sequence[Array], replay: Replay) -> tuple[list[Array], Array]:
        with replay:
            try:
                results = replay_block(self.func.body.block, self._declared(values, replay))
            except jax.errors.InconclusiveDimensionOperation as error:
                raise Error(f"JAX cannot follow the sizes of {replay.source}: {error!s:.300}") from None
        return [jnp.asarray(result.value) for result in results], replay.has_failed()

    def _declared(self, values: Sequence[Array], replay: Replay) -> list[Tensor]:
        """Return the arguments as tensors. Each symbolic dim of JAX's gets one symbol of ours."""
        symbols: dict[str, Dim] = {}

        def dim_for(size: Size) -> Dim:
            if isinstance(size, int):
                return size
            dim = symbols.setdefault(str(size), symbol(f"size{len(symbols)}", 1))
            replay.symbols[str(dim)] = size
            return dim

        arguments = self.signature.arguments
        shapes = tuple(tuple(map(dim_for, np.shape(value))) for value in values)
        if symbols:
            shapes = _as_declared(arguments, shapes)
        elif not any(argument.elements for argument in arguments):
            self.checker.sizes(shapes, ())
        tensors: list[Tensor] = []
        for argument, shape, value in zip(arguments, shapes, values, strict=True):
            # The sizes that one half of a split passes to the other are known only if they are not traced.
            is_known = argument.elements and not isinstance(value, jax.core.Tracer)  # pyright: ignore
            array = np.asarray(value, argument.dtype) if is_known else jnp.asarray(value, argument.dtype)
            if not is_known:
                array = with_shape(array, tuple(map(replay.size, shape)))  # pyright: ignore[reportArgumentType]
            tensors.append(replay.tensor(ResultType(shape, argument.dtype), array))
        return tensors


def _as_declared(arguments: Sequence[Argument], shapes: Sequence[Shape]) -> tuple[Shape, ...]:
    """Return the shapes with each compound dim, such as a cotangent's `(h + 1) // 2`, in terms of the simple ones."""
    bound: dict[str, Dim] = {}
    for argument, shape in zip(arguments, shapes, strict=True):
        pairs = list(zip(argument.shape, shape, strict=False))
        fits = len(shape) == len(argument.shape) and all(dim == size for dim, size in pairs if isinstance(dim, int))
        need(fits, f"the argument {argument} is given a tensor of another shape")
        bound = {str(dim): size for dim, size in pairs if is_symbol(dim)} | bound
    return tuple(
        tuple(
            size if is_symbol(dim) else substitute(dim, bound) for dim, size in zip(argument.shape, shape, strict=True)
        )
        for argument, shape in zip(arguments, shapes, strict=True)
    )


def _need_dtype(argument: Argument, value: object) -> None:
    if hasattr(value, "dtype") and not getattr(value, "weak_type", False):
        dtype = jnp.result_type(value)  # pyright: ignore[reportArgumentType]
        is_right = dtype == jax.dtypes.canonicalize_dtype(argument.dtype) or dtype == argument.dtype
        need(is_right, f"the argument {argument} is given {describe(np.shape(value), dtype)}")  # pyright: ignore


def _as_outside(result: Array) -> Array:
    dtype = jax.dtypes.canonicalize_dtype(result.dtype)
    with jax.enable_x64(True):
        return result.astype(dtype)


def _is_size_from_data(error: BaseException | None) -> bool:
    """An op wraps the errors that arise in it."""
    return error is not None and (isinstance(error, SizeFromData) or _is_size_from_data(error.__cause__))
