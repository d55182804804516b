"""x86-64, with SSE, AVX or AVX-512."""

from .description import Cpu, has_feature


def describe(name: str, features: str) -> Cpu:
    sse = Cpu(
        name,
        features,
        vector_bytes=16,
        registers=16,
        tile_rows=6,
        tile_vectors=2,
        l1_bytes=2**15,
        l2_bytes=2**18,
        cache_line=64,
        has_cheap_masks=False,
        converts_float16=has_feature(features, "f16c"),
        spin_hint="llvm.x86.sse2.pause",
    )
    if has_feature(features, "avx512f"):
        return sse._replace(vector_bytes=64, registers=32, tile_vectors=4, l2_bytes=2**20, has_cheap_masks=True)
    if has_feature(features, "avx"):
        return sse._replace(vector_bytes=32, l2_bytes=2**19)
    return sse
