"""The processor that code is generated for. Each architecture has a module that describes its CPUs."""

import os
from functools import cache

from llvmlite import binding

from ...dialects.errors import need
from . import arm64, x86
from .description import Cpu
from .system import data_caches

__all__ = ["Cpu", "host"]

_ARCHITECTURES = {"x86_64": x86, "aarch64": arm64, "arm64": arm64}  # by the first word of LLVM's triple


@cache
def host() -> Cpu:
    """The description of this machine's CPU. It also starts LLVM."""
    need(os.name == "posix", "native code needs POSIX threads, which this system lacks")
    architecture = binding.get_process_triple().partition("-")[0]
    need(architecture in _ARCHITECTURES, f"native code needs an x86-64 or ARM64 CPU, and this one is {architecture}")
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    try:
        features = binding.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot list them on every system
        features = ""
    family = _ARCHITECTURES[architecture].describe(binding.get_host_cpu_name(), features)
    caches = data_caches()
    return family._replace(l1_bytes=caches.get(1, family.l1_bytes), l2_bytes=caches.get(2, family.l2_bytes))
