"""The kernels that can run a stage: their code, and the tables that tell that code the sizes of one call."""
