"""What generated code may assume about a processor."""

from typing import Literal, NamedTuple

from ...dialects.core.dtypes import FLOAT32, DType


class Cpu(NamedTuple):
    """Kernels ask this, and name no architecture."""

    name: str  # as LLVM knows it
    features: str  # as LLVM lists them: "+avx2,-avx512f,..."
    vector_bytes: int
    registers: int  # how many vectors it holds
    tile_rows: int  # of the part of a product that stays in registers; an even number
    tile_vectors: int  # in each row of that tile; a power of 2
    l1_bytes: int  # of one core's data cache
    l2_bytes: int
    cache_line: int  # in bytes
    has_cheap_masks: bool  # whether a masked load or store costs what a plain one does
    masked_sizes: tuple[int, ...]  # of the elements, in bytes, for which it has a masked load at all
    converts_float16: bool
    bfloat16_unit: Literal["tiles", "dots"] | None  # what multiplies pairs of bfloat16: AMX, or `vdpbf16ps`
    spin_hint: str | None  # the intrinsic that tells the core that a thread is waiting

    def has(self, feature: str) -> bool:
        return has_feature(self.features, feature)

    def lanes_of(self, dtype: DType) -> int:
        """How many elements fill a vector."""
        return self.vector_bytes // dtype.itemsize

    def per_line(self, dtype: DType) -> int:
        """How many elements fill a cache line."""
        return self.cache_line // dtype.itemsize

    def spread_pitch(self, count: int, dtype: DType) -> int:
        """Room for a row of `count` elements, in an odd number of cache lines, so that rows share few of its sets."""
        line = self.per_line(dtype)
        return (-(-count // line) | 1) * line

    @property
    def lanes(self) -> int:
        """How many elements a fused kernel takes at a time, at least."""
        return self.lanes_of(FLOAT32)


def has_feature(features: str, feature: str) -> bool:
    return f"+{feature}" in features.split(",")
