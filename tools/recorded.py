"""The recorded cases of `tests/conformance`, for its tests and for the scripts that run them on other systems.

A case is a Paddle program `NAME.json` and a `NAME.npz` of runs at several shapes. Run `i` has the arrays `ri.in0`,
`ri.ct0`, `ri.out0`, `ri.grad0` and so on, and `meta` is JSON that gives `wrt`, `runs`, `rtol` and `atol`.
"""

import argparse
import json
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import numpy as np

import xdsl_paddle as pdx


class Mismatch(Exception):
    """A result is not the recorded one."""


@dataclass(frozen=True)
class Run:
    index: int
    arguments: list[np.ndarray]  # the inputs, then the cotangents
    expected: list[np.ndarray]  # the outputs, then the gradients


class Case:
    def __init__(self, path: Path):
        self.path = path
        self.name = f"{path.resolve().parent.name}/{path.stem}"

    @cached_property
    def _arrays(self) -> dict[str, np.ndarray]:
        with np.load(self.path) as file:
            return dict(file)

    @cached_property
    def meta(self) -> dict[str, Any]:
        with np.load(self.path) as file:
            return json.loads(file["meta"].item())

    @cached_property
    def gradient(self) -> pdx.Program:
        """The program with its grad ops and its weights. It serves every run."""
        program = pdx.load(self.path.with_suffix(".json"))
        return pdx.vjp(program, self.meta["wrt"]) if self.meta["wrt"] else program

    @cached_property
    def lowered(self) -> pdx.Program:
        return pdx.decompose(self.gradient)

    @property
    def output_count(self) -> int:
        return len(self._series(0, "out"))

    @property
    def runs(self) -> list[Run]:
        return [Run(i, self._series(i, "in", "ct"), self._series(i, "out", "grad")) for i in range(self.meta["runs"])]

    def _series(self, run: int, *kinds: str) -> list[np.ndarray]:
        arrays: list[np.ndarray] = []
        for kind in kinds:
            names = (f"r{run}.{kind}{index}" for index in count())
            arrays += [self._arrays[name].copy() for name in takewhile(self._arrays.__contains__, names)]
        return arrays

    def compare(self, run: Run, results: Any) -> None:
        """Raise `Mismatch` unless `results`, one array or several, are within the case's own tolerances."""
        results = results if isinstance(results, list | tuple) else [results]
        if len(results) != len(run.expected):
            raise Mismatch(f"run {run.index} gives {len(results)} results in place of {len(run.expected)}")
        for position, (result, expected) in enumerate(zip(results, run.expected, strict=True)):
            if problem := self._difference(np.asarray(result), expected):
                raise Mismatch(f"run {run.index}, result {position}: {problem}")

    def _difference(self, result: np.ndarray, expected: np.ndarray) -> str | None:
        if (result.dtype, result.shape) != (expected.dtype, expected.shape):
            return f"{result.dtype}{list(result.shape)} in place of {expected.dtype}{list(expected.shape)}"
        if expected.dtype.kind == "f":
            tolerances = {key: self.meta[key] for key in ("rtol", "atol")}
            wrong = ~np.isclose(result.astype(np.float64), expected.astype(np.float64), equal_nan=True, **tolerances)
        else:
            wrong = result != expected
        if not wrong.any():
            return None
        return f"{wrong.sum()} of {wrong.size} differ, first {result[wrong][0]} in place of {expected[wrong][0]}"


def find_cases(paths: Iterable[Path]) -> list[Case]:
    """The cases in folders, at any depth, and those given by their `.npz`."""
    cases: list[Case] = []
    for path in paths:
        files = sorted(path.rglob("*.npz")) if path.is_dir() else [path]
        if not files or not all(file.is_file() and file.suffix == ".npz" for file in files):
            raise FileNotFoundError(f"{path}: there is no recorded case")
        cases += map(Case, files)
    return cases


def run_cases(system: str, cases: Sequence[Case], check: Callable[[Case], None], known: Mapping[str, str]) -> int:
    """Print what `check` raises for each case, and return an exit status.

    `known` maps names such as "core/add-x_0d" to the reason that `system` cannot run them. Such a case must fail, so
    that the table stays true.
    """
    start, passed, excused, failed = time.perf_counter(), 0, 0, 0
    for name, error in ((case.name, _failure(check, case)) for case in cases):
        if error and name in known:
            excused += 1
            print(f"KNOWN {name}: {known[name]} ({error})", flush=True)
        elif error or name in known:
            failed += 1
            print(f"FAIL {name}: {error or 'it passes, and is listed as a known failure'}", flush=True)
        else:
            passed += 1
    seconds = time.perf_counter() - start
    print(f"{system}: {passed} passed, {excused} known to fail, {failed} failed, in {seconds:.0f} s")
    return int(failed > 0)


def _failure(check: Callable[[Case], None], case: Case) -> str | None:
    try:
        check(case)
    except Exception as error:  # whatever the other system raises
        return f"{type(error).__name__}: {' '.join(str(error).split()):.400}"
    return None


def parse_cases(parser: argparse.ArgumentParser) -> tuple[list[Case], argparse.Namespace]:
    """The cases that the command line names, and the options that `parser` already has."""
    parser.add_argument("paths", nargs="+", type=Path, metavar="FOLDER-OR-NPZ")
    options = parser.parse_args()
    try:
        return find_cases(options.paths), options
    except FileNotFoundError as error:
        parser.error(str(error))
