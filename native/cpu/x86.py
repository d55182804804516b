"""x86-64, with SSE, AVX or AVX-512, and AMX."""

import ctypes
import sys

from .description import Cpu, has_feature

_ARCH_PRCTL = 158
_REQUEST_PERMISSION = 0x1023
_TILE_DATA = 18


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
        masked_sizes=(),
        converts_float16=has_feature(features, "f16c"),
        bfloat16_unit=None,
        spin_hint="llvm.x86.sse2.pause",
    )
    if sse.has("avx512f"):
        return _with_avx512(sse)
    if sse.has("avx"):
        return sse._replace(vector_bytes=32, l2_bytes=2**19, masked_sizes=(4, 8))
    return sse


def _with_avx512(cpu: Cpu) -> Cpu:
    cpu = cpu._replace(
        vector_bytes=64, registers=32, tile_vectors=4, l2_bytes=2**20, has_cheap_masks=True, masked_sizes=(1, 2, 4, 8)
    )
    if cpu.has("amx-bf16") and _may_use_tiles():
        return cpu._replace(bfloat16_unit="tiles")
    if cpu.has("avx512bf16"):
        return cpu._replace(bfloat16_unit="dots")
    return cpu


def _may_use_tiles() -> bool:
    """Linux keeps a thread's tile registers only for a process that has asked it to."""
    return sys.platform == "linux" and ctypes.CDLL(None).syscall(_ARCH_PRCTL, _REQUEST_PERMISSION, _TILE_DATA) == 0
