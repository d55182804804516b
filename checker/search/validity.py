"""The search for one input in a program's domain. A proof whose conditions nothing meets would claim nothing."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import cycle, islice

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from ...dialects.core.dtypes import FLOATS, Array
from ...dialects.core.handler import ResultType
from ...dialects.core.schema import Call
from ...dialects.core.tensor import Tensor
from ...dialects.core.traits import Generates, MovesData
from ...dialects.errors import Error
from ...dialects.ir.signature import Signature, main_function
from ...interp.eager import Eager
from .runner import Runner
from .shapes import DimValues
from .trials import Search, Trial
from .values import drawn_weights

BUDGET = 40  # classes of shapes
MAX_TRIALS = 600
REGIMES = ("positive", "random", "levels", "levels", "near constants", "levels")


class _Strict(Eager):
    """Gives NaN where arithmetic on reals gives an infinity, so that `exp(-1 / 0)` does not pass for 0."""

    def primitive(self, call: Call, types: list[ResultType]) -> list[Tensor]:
        results = super().primitive(call, types)
        operands = [x.value for x in call.tensors()]
        if call.op.has(Generates) or call.op.has(MovesData) or not all(np.isfinite(x).all() for x in operands):
            return results
        for place, result in enumerate(results):
            if result.dtype in FLOATS:
                results[place] = self.wrap(np.where(np.isinf(result.value), np.nan, result.value).astype(result.dtype))
        return results


def has_valid_input(module: ModuleOp, parameters: Mapping[str, Array], *, for_every_op: bool) -> bool:
    """Search for an input at which the program runs and gives no NaN. With `for_every_op`, no op in it may give one."""
    weights = Signature.read(main_function(module)).weights
    program = Runner("program", module, drawn_weights(weights, parameters, seed=0) | dict(parameters))
    search = Search(program, program, None, seed=0, as_equals=True)
    with np.errstate(all="ignore"):
        return any(_is_valid(program, trial.inputs, for_every_op) for trial in islice(_trials(search), MAX_TRIALS))


def _trials(search: Search) -> Iterator[Trial]:
    """Draw inputs at the sizes that leave the fewest tensors empty, since an empty one is in every domain."""

    def count_empty(sizes: DimValues) -> int:
        inner = sum(not requirement.holds(sizes) for requirement in search.space.not_empty)
        return list(sizes.values()).count(0) + inner

    classes, _ = search.space.classes(BUDGET, search.rng)
    fewest = min(map(count_empty, classes), default=0)
    fullest = sorted((sizes for sizes in classes if count_empty(sizes) == fewest), key=lambda s: sum(s.values()))
    for sizes in cycle(fullest):
        for regime in REGIMES:
            yield from search.draw(sizes, regime)


def _is_valid(program: Runner, inputs: Sequence[Array], for_every_op: bool) -> bool:
    computed: list[Array] = []
    try:
        outputs = program(inputs, _Strict(), watch=lambda _, results: computed.extend(results))
    except Error:
        return False
    return not any(np.isnan(x).any() for x in (computed if for_every_op else outputs))
