"""The reference: every op on NumPy, in xDSL's interpreter. It never sees the rules that it verifies."""

from .interpreter import OpFunctions, all_functions


def __getattr__(name: str) -> type[OpFunctions]:
    """`PdFunctions`, for a stock `Interpreter`, needs every op's class. Those are made when it is first asked for."""
    if name != "PdFunctions":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return all_functions()
