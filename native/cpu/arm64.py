"""ARM64, with NEON."""

from .description import Cpu


def describe(name: str, features: str) -> Cpu:
    return Cpu(
        name,
        features,
        vector_bytes=16,
        registers=32,
        tile_rows=6,
        tile_vectors=4,
        l1_bytes=2**15,
        l2_bytes=2**19,
        cache_line=64,
        has_cheap_masks=False,
        masked_sizes=(),
        converts_float16=True,
        bfloat16_unit=None,
        spin_hint=None,
    )
