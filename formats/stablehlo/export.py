"""A function through `jax.export`, with its dims symbolic."""

import re

import jax
from jax.export import Exported
from xdsl.dialects.builtin import ModuleOp

from ...dialects.errors import Error
from ...dialects.ir.analysis import Analysis
from ...dialects.ir.signature import Argument, main_function, unique
from ...dialects.shapes.dims import symbols
from .function import JaxFunction
from .replay import Replay

PLATFORMS = ("cpu", "cuda", "rocm", "tpu")
_RESERVED = ("_", "max", "min", "mod", "floordiv")  # in JAX's syntax of shapes


def exported(module: ModuleOp) -> Exported:
    """Export `f(parameters, seed, *inputs)`. Dims that the ops prove equal share one symbol."""
    function = JaxFunction(module)
    facts = Analysis(main_function(module)).facts
    signature = function.signature
    shapes = {argument.name: tuple(map(facts.resolve, argument.shape)) for argument in signature.arguments}
    scope = jax.export.SymbolicScope()
    sizes = Replay(jax.numpy.zeros((), int))
    taken: list[str] = []
    for name in sorted(symbols(*(dim for shape in shapes.values() for dim in shape))):
        taken.append(unique(re.sub(r"\W", "_", name, flags=re.ASCII), [*taken, *_RESERVED]))
        (sizes.symbols[name],) = jax.export.symbolic_shape(taken[-1], scope=scope)

    def spec(argument: Argument) -> jax.ShapeDtypeStruct:
        shape = tuple(map(sizes.size, shapes[argument.name]))
        return jax.ShapeDtypeStruct(shape, jax.dtypes.canonicalize_dtype(argument.dtype))

    parameters = {weight.name: spec(weight) for weight in signature.weights}
    seed = jax.ShapeDtypeStruct((), jax.dtypes.canonicalize_dtype("int64"))
    try:
        return jax.export.export(jax.jit(function), platforms=PLATFORMS)(parameters, seed, *map(spec, signature.inputs))
    except jax.errors.InconclusiveDimensionOperation as error:
        raise Error(f"JAX cannot follow these sizes, so fix some dims: {str(error).splitlines()[0]:.300}") from None
