"""What `check` returns."""

from dataclasses import asdict, dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from ...dialects.core.dtypes import Array, describe
from ...dialects.errors import printable
from ...formats.arrays import write_arrays


@dataclass(frozen=True)
class Counterexample:
    """Inputs at which two witnesses disagree. The first of `witnesses` gave `expected`, and the second `actual`."""

    inputs: dict[str, Array]
    witnesses: tuple[str, str]
    result: str  # which result differs
    index: tuple[int, ...] | None  # its first element that does, unless the shapes differ or a run failed
    expected: Array
    actual: Array | None
    error: str | None = None  # what the second witness raised instead
    op: str | None = None  # where the two first part, if that is known

    def save(self, path: str | PathLike[str]) -> None:
        """Write the inputs as an `.npz` that `xdsl-paddle run` replays."""
        write_arrays(Path(path), self.inputs)

    def __str__(self) -> str:
        first, second = self.witnesses
        place = f" at {list(self.index)}" if self.index else ""
        inputs = [(printable(name), array) for name, array in self.inputs.items()]
        rows = [(name, _shown(x)) for name, x in (*inputs, (first, self.expected))]
        if self.actual is None:
            rows.append((second, f"fails: {self.error}"))
        else:
            rows.append((second, _shown(self.actual)))
        width = max(len(name) for name, _ in rows)
        lines = [f"  {name:{width}}  {text}" for name, text in rows]
        lines.insert(-2, f"{printable(self.result)} differs{place}:")
        if self.op:
            lines.append(f"they first part at {self.op}")
        return "\n".join(["with the inputs", *lines])


def _shown(array: Array) -> str:
    text = np.array2string(array, threshold=24, edgeitems=2, separator=", ", max_line_width=10_000)
    return f"{describe(array.shape, array.dtype)} {' '.join(text.split())}"


@dataclass(frozen=True)
class Report:
    """True if no difference was found."""

    witnesses: tuple[str, ...]
    exhaustive: bool  # whether every class of shapes ran, or a sample that covers them as far as the budget allows
    shapes: int  # how many classes of shapes had a valid input
    runs: int  # how many inputs were compared
    rejected: int  # how many the reference refused, which are not cases
    differenced: int  # how many runs were also compared with finite differences
    budget: int
    seed: int
    counterexample: Counterexample | None = None
    unused_rules: tuple[str, ...] = ()  # those that were given, and of which the report says nothing
    unreached: tuple[str, ...] = ()  # the bodies of branches and loops that no input entered, and likewise

    @property
    def ok(self) -> bool:
        return self.counterexample is None

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        unused = (f"never used: the rule {name}" for name in self.unused_rules)
        unreached = (f"never reached, and so not checked: {name}" for name in self.unreached)
        return "\n".join([self._verdict(), *unused, *unreached])

    def _verdict(self) -> str:
        ran = f"{self.runs} inputs in {self.shapes} classes of shapes"
        if self.counterexample:
            return f"FAILED after {ran} (seed {self.seed}), and shrunk,\n{self.counterexample}"
        if self.exhaustive:
            extent = "exhaustive"
        else:
            extent = f"a covering sample, under a budget of {self.budget} classes"
        ran += f" ({extent})"
        if self.differenced:
            ran += f"; {self.differenced} with finite differences"
        return (
            f"ok: {' and '.join(self.witnesses[:2])} agree\n"
            f"ran {ran}; the reference refused {self.rejected} more; seed {self.seed}"
        )

    def to_json(self) -> dict[str, object]:
        """Plain data. Floats that JSON lacks are the strings "nan", "inf" and "-inf"."""
        return as_plain_data({"ok": self.ok, **asdict(self)})


def as_plain_data(value: object) -> Any:
    if isinstance(value, np.ndarray):
        values = value
        if value.dtype.kind == "V":  # bfloat16
            values = value.astype(float)
        return {"dtype": str(value.dtype), "shape": list(value.shape), "values": as_plain_data(values.tolist())}
    if isinstance(value, dict):
        return {key: as_plain_data(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_plain_data(item) for item in value]
    if isinstance(value, float) and not np.isfinite(value):
        return str(value)
    return value
