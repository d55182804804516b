"""A program as JAX calls, and through `jax.export` as StableHLO. Most modules here need the `jax` extra."""
