"""A folder of test vectors: writing one, and running a back end on it.

`index.json` lists the cases. A case is `NAME.mlir`, a program of one op, and `NAME.npz`, in which run `i` has the
inputs `ri.in0`, `ri.in1`..., the expected results `ri.out0`..., and for each element of those a tolerance, `ri.tol0`...
"""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count, takewhile
from pathlib import Path
from warnings import warn

from xdsl.dialects.builtin import ModuleOp

from ..checker.kit.outside import guarded
from ..checker.kit.vectors import Vector, vectors
from ..dialects.core.dtypes import Array, describe
from ..dialects.errors import Error, need
from ..formats.arrays import read_arrays, write_arrays
from ..formats.files import read_text, reading, write_file
from ..formats.format import Format
from ..formats.text import MLIR
from .loading import load
from .program import Program
from .progress import progress_bar
from .saving import save

INDEX = "index.json"
KINDS = ("in", "out", "tol")  # in the order of a vector's fields


@dataclass(frozen=True)
class Case:
    name: str
    op: str
    runs: int


@dataclass
class Score:
    """Of one op."""

    runs: int = 0
    failed: int = 0
    first_failure: str = ""


def write_vectors(
    programs: Sequence[tuple[str, ModuleOp]], folder: Path, formats: Sequence[Format], budget: int, seed: int
) -> list[Case]:
    """A program for which no valid input is found is left out."""
    need(
        not folder.exists() or (folder / INDEX).is_file() or not any(folder.glob("*")),
        f"{folder}: it holds other files",
    )
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise Error(f"{folder}: cannot be written: {error.strerror}") from None
    cases: list[Case] = []
    counts = Counter[str]()
    _write_index(folder, cases)  # so that a folder that is half written lists nothing old
    with progress_bar("vectors", len(programs), "program") as bar:
        for op, module in programs:
            if runs := list(vectors(module, budget, seed)):
                name = f"{op.removeprefix('pd.')}-{counts[op]}"
                counts[op] += 1
                for format in (MLIR, *formats):
                    if op in format.lacks:
                        warn(f"{op} cannot be written as {format.suffix}, so those files are left out", stacklevel=2)
                    else:
                        save(Program(module), folder / f"{name}{format.suffix}")
                write_arrays(folder / f"{name}.npz", dict(_named_arrays(runs)))
                cases.append(Case(name, op, len(runs)))
            bar.update()
    _write_index(folder, cases)
    return cases


def _write_index(folder: Path, cases: Sequence[Case]) -> None:
    write_file(folder / INDEX, lambda file: file.write(json.dumps(list(map(vars, cases)), indent=1).encode()))


def _named_arrays(runs: Sequence[Vector]) -> Iterator[tuple[str, Array]]:
    for run, vector in enumerate(runs):
        for kind, arrays in zip(KINDS, vector, strict=True):
            yield from ((f"r{run}.{kind}{index}", array) for index, array in enumerate(arrays))


def _vector(arrays: Mapping[str, Array], run: int) -> Vector:
    def series(kind: str) -> list[Array]:
        return [arrays[name] for name in takewhile(arrays.__contains__, (f"r{run}.{kind}{index}" for index in count()))]

    vector = Vector(*map(series, KINDS))
    have_tolerances = [x.shape for x in vector.expected] == [x.shape for x in vector.tolerances]
    need(vector.expected and have_tolerances, f"run {run} lacks its expected values or their tolerances")
    return vector


def _read_index(folder: Path) -> list[Case]:
    with reading(folder / INDEX):
        try:
            cases = [
                Case(str(each["name"]), str(each["op"]), int(each["runs"]))
                for each in json.loads(read_text(folder / INDEX))
            ]
        except (ValueError, TypeError, KeyError, OverflowError):
            raise Error("it is not an index that `xdsl-paddle vectors` wrote") from None
        need(cases, "it lists no cases")
        need(
            all(re.fullmatch(r"\w[\w.-]*", case.name) and case.runs > 0 for case in cases),
            "a case has no name or no runs",
        )
    return cases


def qualify(folder: Path, back_end: Callable[..., object]) -> dict[str, Score]:
    """Run `back_end(program, *inputs)` on every vector."""
    scores: dict[str, Score] = {}
    cases = _read_index(folder)
    with progress_bar("qualify", len(cases), "program") as bar:
        for case in cases:
            program = load(folder / f"{case.name}.mlir")
            arrays = read_arrays(folder / f"{case.name}.npz")
            score = scores.setdefault(case.op, Score())
            for run in range(case.runs):
                with reading(folder / f"{case.name}.npz"):
                    vector = _vector(arrays, run)
                try:
                    fault = vector.fault(guarded(partial(back_end, program), vector.inputs))
                except Error as error:
                    fault = str(error)
                score.runs += 1
                if fault:
                    score.failed += 1
                    takes = ", ".join(describe(x.shape, x.dtype) for x in vector.inputs)
                    score.first_failure = score.first_failure or f"{case.name} r{run} ({takes}): {fault}"
            bar.update()
    return scores
