"""A Paddle program as plain data, whichever form it was read from."""

from dataclasses import dataclass, field
from typing import Any

from ...dialects.core.dtypes import DType, as_dtype
from ...dialects.errors import need

NOTES = "xdsl_paddle"  # the record whose attributes are what an exported program keeps of its signature
ELEMENT_NAMES = {
    "bool": "bool",
    "i8": "int8",
    "ui8": "uint8",
    "i16": "int16",
    "i32": "int32",
    "i64": "int64",
    "f16": "float16",
    "bf16": "bfloat16",
    "f32": "float32",
    "f64": "float64",
}


@dataclass(frozen=True)
class Result:
    id: int
    shape: tuple[int, ...] | None = None  # with -1 for a dynamic size; None for what is not one tensor
    element: str = ""
    omitted: bool = False
    stop_gradient: bool = False

    @property
    def dtype(self) -> DType:
        need(self.element in ELEMENT_NAMES, f"the element type {self.element or 'given'} is not supported")
        return as_dtype(ELEMENT_NAMES[self.element])


@dataclass(frozen=True)
class Record:
    """One op. A weight is a `builtin.parameter` with the attributes `name` and `trainable`."""

    name: str  # such as "pd_op.matmul" or "builtin.combine"
    operands: list[int | None]
    results: list[Result]
    attributes: dict[str, Any] = field(default_factory=dict[str, Any])
