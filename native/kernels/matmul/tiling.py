"""The shape of the micro-kernel, from the CPU's description."""

from typing import NamedTuple

from ....dialects.core.dtypes import BFLOAT16, DType
from ...codegen.values import UINT32
from ...cpu import Cpu
from ...graph.nodes import Product
from .packing import Packing, Side

UNROLLED = 4  # steps of the micro-kernel in vector registers
AMX_SIDE = 16  # a tile register has this many rows, of as many words


class Tiling(NamedTuple):
    """The micro-kernel holds a tile of results in registers, and reads its operands as words."""

    dtype: DType  # of the results
    unit: str | None  # the CPU's `bfloat16_unit`, if that multiplies. A word is then a pair of bfloat16
    rows: int
    vectors: int  # in a row
    lanes: int
    row_unit: int = 2  # there is a micro-kernel for each multiple of this many rows
    depth_unit: int = 1  # the words that one step takes
    rows_fetched: int = 1  # of the next strip of x, by one tile

    @staticmethod
    def of(product: Product, cpu: Cpu) -> "Tiling":
        dtype = product.dtype
        unit = cpu.bfloat16_unit if product.in_bfloat16 else None
        if unit == "tiles":
            return Tiling(dtype, unit, 2 * AMX_SIDE, 2, AMX_SIDE, AMX_SIDE, AMX_SIDE, rows_fetched=4)
        return Tiling(dtype, unit, cpu.tile_rows, cpu.tile_vectors, cpu.lanes_of(dtype))

    @property
    def panel(self) -> int:
        """How many columns a tile has."""
        return self.lanes * self.vectors

    @property
    def word(self) -> DType:
        return UINT32 if self.unit else self.dtype

    @property
    def per_word(self) -> int:
        return 2 if self.unit else 1

    @property
    def lines_fetched(self) -> int:
        """Of the next block of `y`, in `UNROLLED` steps. That is about as fast as memory gives them."""
        return 0 if self.unit == "tiles" else self.vectors // 2

    def packings(self, product: Product) -> list[Packing]:
        """That of `x`, whose depth is the inner axis, and that of `y`."""
        packings: list[Packing] = []
        depths: list[Side] = ["inner", "outer"]
        for operand, depth in zip((product.x, product.y), depths, strict=True):
            source = operand.view.buffer.dtype
            paired = depth if self.unit else None
            packings.append(Packing(source, self.word, product.in_bfloat16, self.panel, paired, self.depth_unit))
        return packings

    def reads_unpacked(self, product: Product, rows: int, depth: int) -> bool:
        """Whether the micro-kernel could read `x` as it lies in memory, and nothing beyond it."""
        if not self.unit:
            return not product.in_bfloat16
        if self.unit == "tiles" and rows % self.row_unit:
            return False
        return product.x.view.buffer.dtype == BFLOAT16 and depth % (self.depth_unit * self.per_word) == 0
