"""What the generated code may assume about the processor."""

from functools import cache
from typing import NamedTuple

from llvmlite import binding


class Cpu(NamedTuple):
    name: str
    features: str  # as LLVM lists them: "+avx2,-avx512f,..."
    is_wide: bool = False  # whether code is written for the vectors, registers and masks of AVX-512

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    @property
    def lanes(self) -> int:
        """How many float32 a loop takes at a time, at least."""
        return 16 if self.is_wide else 8

    @property
    def registers(self) -> int:
        """How many such vectors the CPU holds."""
        return 32 if self.is_wide else 16

    @property
    def has_cheap_masks(self) -> bool:
        return self.is_wide

    @property
    def converts_float16(self) -> bool:
        return self.has("f16c") or self.has("fp-armv8") or self.has("neon")


@cache
def host() -> Cpu:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    try:
        features = binding.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot list them on every system
        features = ""
    return Cpu(binding.get_host_cpu_name(), features, "+avx512f" in features.split(","))
