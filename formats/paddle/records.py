"""A Paddle program as plain data, whichever form it was read from."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from ...dialects.core.dtypes import DType, as_dtype, describe
from ...dialects.core.schema import Arguments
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
COMPLEX_NAMES = {"c64": "complex64", "c128": "complex128"}
ELEMENTS = {name: element for element, name in (ELEMENT_NAMES | COMPLEX_NAMES).items()}


@dataclass(frozen=True)
class Result:
    """A value, with the type that the file declares for it."""

    id: int
    shape: tuple[int, ...] | None = None  # with -1 for a dynamic size; None for what is not one tensor
    element: str = ""
    omitted: bool = False
    stop_gradient: bool = False
    is_marked: bool = False  # whether its op is marked `persistable: false`, as only the translator marks one

    @property
    def dtype(self) -> DType:
        need(self.element in ELEMENT_NAMES, f"the element type {self.element or 'given'} is not supported")
        return as_dtype(ELEMENT_NAMES[self.element])

    def __str__(self) -> str:
        return describe([None if size < 0 else size for size in self.shape or ()], self.dtype)


@dataclass(frozen=True)
class Record:
    """One op. A weight is a `builtin.parameter` with the attributes `name` and `trainable`."""

    name: str  # such as "pd_op.matmul" or "builtin.combine"
    operands: list[int | None]
    results: list[Result]
    attributes: Arguments = field(default_factory=Arguments)
    regions: "list[Region]" = field(default_factory=list["Region"])

    @property
    def base_name(self) -> str:
        """`add` for both `pd_op.add` and `pd_op.add_`."""
        return self.name.removeprefix("pd_op.").removesuffix("_")

    @property
    def is_in_place(self) -> bool:
        return self.name.endswith("_")


@dataclass(frozen=True)
class Region:
    """A block. It uses outer values by their ids, and its last record is a `cf.yield`."""

    arguments: list[Result]
    records: list[Record]


def all_records(records: Iterable[Record]) -> Iterator[Record]:
    """With those inside regions."""
    for record in records:
        yield record
        for region in record.regions:
            yield from all_records(region.records)


def paddle_shape(sizes: Iterable[object]) -> tuple[int, ...]:
    """Paddle writes -1 for a size that is not a constant."""
    return tuple(size if isinstance(size, int) else -1 for size in sizes)
