"""Which nodes share a kernel, and the loops of each."""
