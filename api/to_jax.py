"""`to_jax`."""

from collections.abc import Callable

from ..dialects.core.user_code import entry_point
from ..dialects.errors import need
from ..engines.registry import BACKENDS
from ..formats.stablehlo.target import jax_target
from .on_engine import need_packages
from .program import Program
from .transforms import decompose


@entry_point
def to_jax(program: Program) -> Callable[..., tuple[object, ...]]:
    """The program as a JAX function, `f(parameters, seed, *inputs)`, which returns a tuple of all its results.

    It works under `jax.jit`, `jax.shard_map` and `jax.export`. This needs the `jax` extra.
    """
    need(isinstance(program, Program), f"to_jax takes a Program, not {type(program).__name__}")
    need_packages(BACKENDS["jax"])
    from ..formats.stablehlo.function import JaxFunction

    return JaxFunction(decompose(program, target=jax_target(program.signature)).module)
