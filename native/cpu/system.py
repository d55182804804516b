"""What the operating system says of this machine. Linux says it in files, which other systems simply lack."""

import os
from contextlib import suppress
from itertools import takewhile
from math import ceil
from pathlib import Path

CACHES = Path("/sys/devices/system/cpu/cpu0/cache")
GROUPS = Path("/sys/fs/cgroup")
OWN_GROUPS = Path("/proc/self/cgroup")
FIRST_ENVIRONMENT = Path("/proc/self/environ")
_VARIABLE = "OMP_NUM_THREADS"


def data_caches() -> dict[int, int]:
    """The bytes of each level of a core's data caches, as far as they are known."""
    sizes: dict[int, int] = {}
    for cache in CACHES.glob("index*"):
        with suppress(OSError, ValueError):
            level, kind, size = ((cache / name).read_text().strip() for name in ("level", "type", "size"))
            if kind != "Instruction" and (kibibytes := int(size.removesuffix("K"))):
                sizes[int(level)] = 1024 * kibibytes
    return sizes


def default_threads() -> int:
    """The user's `OMP_NUM_THREADS`, which may list a count for each level of nesting, or else the usable cores."""
    asked = os.environ.get(_VARIABLE, "").partition(",")[0].strip()
    if asked.isdecimal() and int(asked) and not (asked == "1" and _paddle_added_the_variable()):
        return int(asked)
    return usable_cores()


def _paddle_added_the_variable() -> bool:
    """The environment keeps its variables in the order in which they came, and Paddle adds one of its own first."""
    earlier = set(takewhile(lambda name: name != _VARIABLE, os.environ))
    with suppress(OSError):
        inherited = [os.fsdecode(entry).partition("=")[0] for entry in FIRST_ENVIRONMENT.read_bytes().split(b"\0")]
        if _VARIABLE in inherited and earlier <= set(inherited[: inherited.index(_VARIABLE)]):
            return False
    return "CUSTOM_DEVICE_ROOT" in earlier


def usable_cores() -> int:
    """The cores that this process may run on, or fewer if its container has less time than those could give."""
    if hasattr(os, "sched_getaffinity"):
        cores = len(os.sched_getaffinity(0))
    else:
        cores = os.cpu_count() or 1
    return min([cores, *_quotas()])


def _quotas() -> list[int]:
    """The limits, in cores, of this process's control group and of those around it."""
    try:
        lines = OWN_GROUPS.read_text().splitlines()
    except OSError:
        return []
    quotas: list[int] = []
    for _, controllers, path in (line.split(":", 2) for line in lines):
        if not controllers:  # version 2
            files = ["cpu.max"]
        elif "cpu" in controllers.split(","):
            files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        own = Path(path.lstrip("/"))
        for group in (own, *own.parents):
            with suppress(OSError, ValueError):  # with no limit, the quota is "max" or -1
                text = " ".join((GROUPS / controllers / group / name).read_text() for name in files)
                quota, period = map(int, text.split())
                if quota > 0:
                    quotas.append(ceil(quota / period))
    return quotas
