"""XLA, through JAX. With several devices the batch is sharded, and the weights are on each of them."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from xdsl.dialects.builtin import ModuleOp

from ..dialects.core.dtypes import INT64, Array
from ..dialects.core.schema import as_list
from ..dialects.errors import need
from ..formats.stablehlo.function import JaxFunction
from .engine import Engine, RunFailed


class JaxEngine(Engine[jax.Array]):
    def __init__(self, module: ModuleOp, devices: object, threads: int | None):
        need(threads is None, "XLA chooses its own threads, so the jax back end takes none")
        chosen = jax.local_devices()[:1] if devices is None else as_list(devices)
        are_devices = chosen and all(isinstance(device, jax.Device) for device in chosen)  # pyright: ignore
        need(are_devices, f"devices must be JAX's, as jax.devices() gives them, and not {devices!r:.60}")
        self.function = JaxFunction(module)
        mesh = Mesh(np.array(chosen), ("batch",))
        self.count = len(chosen)
        self.replicated = NamedSharding(mesh, PartitionSpec())
        self.sharded = NamedSharding(mesh, PartitionSpec("batch"))
        signature = self.function.signature
        places = {weight.name: place for place, weight in enumerate(signature.weights)}
        # For each update, the place of its weight.
        self.updated = {position: places[name] for position, name in signature.updates.items()}
        self._run = jax.jit(self._results, out_shardings=self.replicated)
        self._step = jax.jit(self._stepped, donate_argnums=0, out_shardings=self.replicated)

    def put(self, weight: Array) -> jax.Array:
        return self._placed(weight.copy(), self.replicated)  # on a CPU, JAX may use the array's own memory

    def get(self, value: jax.Array) -> Array:
        return np.array(value)

    def _placed(self, array: Array, sharding: NamedSharding) -> jax.Array:
        """Every process has the whole array, and gives its own devices their parts."""
        with jax.enable_x64(True):
            return jax.make_array_from_callback(array.shape, sharding, lambda index: array[index or ...])

    def _arguments(self, inputs: Sequence[Array], seed: int) -> tuple[list[jax.Array], Array]:
        """A batch that the devices cannot share evenly, such as an epoch's last, goes whole to each."""
        placed = []
        for x in inputs:
            is_even = x.ndim and len(x) % self.count == 0
            placed.append(self._placed(x, self.sharded if is_even else self.replicated))
        return placed, np.array(seed % 2**64, np.uint64).view(INT64)

    def _results(
        self, weights: Sequence[jax.Array], inputs: Sequence[jax.Array], seed: jax.Array
    ) -> tuple[list[jax.Array], jax.Array]:
        return self.function.with_failure([*inputs, *weights], seed)

    def _stepped(
        self, donated: dict[int, jax.Array], others: dict[int, jax.Array], inputs: Sequence[jax.Array], seed: jax.Array
    ) -> tuple[list[jax.Array], jax.Array]:
        """After a failure the updates are the old weights, whose own memory is gone."""
        weights = [value for _, value in sorted((donated | others).items())]
        results, failed = self._results(weights, inputs, seed)
        for position, place in self.updated.items():
            if results[position].shape == weights[place].shape:
                results[position] = jnp.where(failed, weights[place], results[position])
        return results, failed

    def run(self, inputs: Sequence[Array], weights: Sequence[jax.Array], seed: int) -> list[jax.Array]:
        with jax.enable_x64(True):
            results, failed = self._run(list(weights), *self._arguments(inputs, seed))
        if failed:
            raise RunFailed("an index is out of range, or an integer is divided by zero")
        return results

    def step(self, inputs: Sequence[Array], weights: list[jax.Array], seed: int) -> list[jax.Array]:
        others = dict(enumerate(weights))
        donated = {place: others.pop(place) for place in self.updated.values()}
        with jax.enable_x64(True):
            results, failed = self._step(donated, others, *self._arguments(inputs, seed))
        for position, place in self.updated.items():
            weights[place] = results[position]
        if failed:
            raise RunFailed("an index is out of range, or an integer is divided by zero")
        return results
