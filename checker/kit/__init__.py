"""The kit that qualifies a back end: one-op programs, their expected values, and a runner."""
