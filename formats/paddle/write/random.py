"""`uniform` as integer arithmetic, since Paddle's own takes no seed at run time and has other numbers."""

from math import prod

from ....dialects import pd
from ....dialects.core.dtypes import INT64, DeclaredType
from ....dialects.core.params import Ints
from ...export.seeds import SplitMix, digits
from ..json_writer import ANYWHERE
from ..records import Result
from .recorder import type_of
from .writer import PaddleWriter, writes

_ONE_WORD: DeclaredType = ((1,), INT64)


class _SplitMix(SplitMix[Result]):
    """On int64, which wraps around. Each value is a single word, or a vector with one for each number."""

    def __init__(self, writer: PaddleWriter):
        self.writer = writer

    def constant(self, word: int) -> Result:
        return self.writer.ints(((word + 2**63) % 2**64 - 2**63,))

    def _op(self, name: str, x: Result, y: Result, **attributes: object) -> Result:
        return self.writer.add(name, [x, y], [type_of(x) if x.shape else type_of(y)], attributes)[0]

    def add(self, x: Result, y: Result) -> Result:
        return self._op("add", x, y)

    def multiply(self, x: Result, y: Result) -> Result:
        return self._op("multiply", x, y)

    def xor(self, x: Result, y: Result) -> Result:
        return self._op("bitwise_xor", x, y)

    def shift_right(self, x: Result, count: int) -> Result:
        return self._op("bitwise_right_shift", x, self.constant(count), is_arithmetic=False)


@writes(pd.uniform)
def _uniform(
    writer: PaddleWriter, types: list[DeclaredType], shape: Result | Ints, seed: Result | int, call_seed: Result
) -> list[Result]:
    dtype = types[0][1]
    if isinstance(shape, Result):
        length = None
        attributes = {"keepdim": True, "reduce_all": True}
        (count,) = writer.add("prod", [shape, writer.ints((0,))], [_ONE_WORD], attributes)
    else:
        length = prod(shape)
        count = writer.number(length, INT64)
    bounds = [writer.number(0, INT64), count, writer.number(1, INT64)]
    (places,) = writer.add("arange", bounds, [((length,), INT64)], {"dtype": INT64, "place": ANYWHERE})
    if isinstance(seed, Result):
        seed = writer.cast(seed, INT64)
    whole = writer.cast(_SplitMix(writer).draw(places, seed, call_seed, digits(dtype)), dtype)
    unit = writer.number(2.0 ** -digits(dtype), dtype)
    numbers = writer.add("scale", [whole, unit], [type_of(whole)], {"bias": 0.0, "bias_after_scale": True})
    return writer.add("reshape", [*numbers, writer.ints(shape)], types)
