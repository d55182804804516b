"""The ops, by Paddle's names, for use in traced functions and rules: `ops.matmul(x, y)`, `ops.matmul.grad`."""

from typing import Any

from ..dialects.core.op import Op
from ..dialects.errors import suggest
from ..dialects.pd import COMPLEX_FUNCTIONS, OPS
from ..dialects.pd.control import cond, scan, while_loop

__all__ = ["cond", "scan", "while_loop"]
__all__ += COMPLEX_FUNCTIONS  # pyright: ignore[reportUnsupportedDunderAll]
globals().update(COMPLEX_FUNCTIONS)
__all__ += sorted(name.removeprefix("pd.") for name in OPS)  # pyright: ignore[reportUnsupportedDunderAll]


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> Op[Any]:
    if f"pd.{name}" not in OPS:
        raise AttributeError(f"there is no op {name!r}; {suggest(name, __all__)}")
    return OPS[f"pd.{name}"]
