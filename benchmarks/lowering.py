"""Trace, vjp and decompose of a long chain, beside JAX tracing the same vjp with symbolic shapes. Needs JAX."""

import timing  # isort: skip
import jax
import jax.numpy as jnp

import xdsl_paddle as pdx

WIDTH = 16


def chain(tanh, ops):
    def function(x, y, w):
        for _ in range(ops // 4):
            x = tanh((x + y) * y) @ w
        return x

    return function


def ours(ops):
    specs = [pdx.InputSpec(shape) for shape in ([None, WIDTH], [None, WIDTH], [WIDTH, WIDTH])]
    return pdx.decompose(pdx.vjp(pdx.trace(chain(pdx.ops.tanh, ops), specs)))


def with_jax(ops):
    def both(x, y, w, g):
        out, pull_back = jax.vjp(chain(jnp.tanh, ops), x, y, w)
        return out, pull_back(g)

    return jax.make_jaxpr(both)(ROWS, ROWS, jax.ShapeDtypeStruct((WIDTH, WIDTH), "float32"), ROWS)


ROWS = jax.ShapeDtypeStruct(jax.export.symbolic_shape(f"batch, {WIDTH}"), "float32")
best = timing.interleaved({"ours": lambda: ours(1000), "jax": lambda: with_jax(1000), "long": lambda: ours(10_000)}, 3)
print(timing.machine())
print(f"1,000 ops: {best['ours']:.2f} s, JAX {best['jax']:.2f} s, ratio {best['ours'] / best['jax']:.2f}")
print(f"10,000 ops: {best['long']:.2f} s, {best['long'] / best['ours']:.1f} times as long")
