"""The ops of the dialect. `@op` and `@primitive` enter each one here.

Ops are written with `Tensor`, whose operators are ops in turn. So code that comes before the ops finds them here by
name, as in `ops.add`, and imports none of them.
"""

from types import SimpleNamespace

ops = SimpleNamespace()
