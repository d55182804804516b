"""Progress on standard error, for work that turns out to take long."""

import sys
from typing import Any


def progress_bar(description: str, total: int | None, unit: str, *, shown: bool = True) -> Any:
    from tqdm import tqdm  # slow to import

    pause = 0.1 if sys.stderr and sys.stderr.isatty() else 5  # a log gets few lines
    return tqdm(desc=description, total=total, unit=unit, delay=1, mininterval=pause, leave=False, disable=not shown)
