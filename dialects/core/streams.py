"""Seeds for the random ops that were given none. Ops are pure, so two with one seed would draw the same numbers."""

import os
from contextvars import ContextVar, Token
from hashlib import blake2b
from typing import Self

from .params import Seed
from .schema import Call
from .tensor import Tensor
from .traits import Random

BODY_SEED = "body_seed"  # the parameter in which a user's op keeps the `parent` of its streams
_CURRENT: ContextVar["Streams | None"] = ContextVar("streams", default=None)
# The seed of a call that was given none is an int64 below this. An op whose own seed the user chose reads such a seed
# as 0, and so draws the same numbers at each of those calls, as it does in Paddle.
FRESH_SEEDS_END = -(2**63) + 2**48


def fresh_seed() -> int:
    """Draw the seed of a call from the system, so that forked workers differ too."""
    return FRESH_SEEDS_END - 1 - int.from_bytes(os.urandom(6))


def is_chosen_by_user(op_seed: object) -> bool:
    """The seeds that we hand out are negative, or tensors."""
    return type(op_seed) is int and op_seed > 0


def _hashed(*parts: object) -> int:
    """A negative, odd number of 56 bits."""
    return -(int.from_bytes(blake2b(repr(parts).encode(), digest_size=7).digest()) | 1)


class Streams:
    """Hands out negative seeds, which are kept for this: -1, -2 and so on in a program.

    The body of a user's op runs many times, and must draw the same numbers each time. It gets streams of its own,
    whose seeds are a hash of the count and of the op's own seed, the `parent`.
    """

    def __init__(self, parent: Seed | None = None):
        self.parent = parent
        self.count = 0
        self._tokens: list[Token[Streams | None]] = []

    def __enter__(self) -> Self:
        self._tokens.append(_CURRENT.set(self))
        return self

    def __exit__(self, *_: object) -> None:
        _CURRENT.reset(self._tokens.pop())

    def next(self) -> Seed:
        self.count += 1
        if isinstance(self.parent, Tensor):
            return self.parent * _hashed() + _hashed(self.count)
        if self.parent is None:
            return -self.count
        return _hashed(self.parent, self.count)

    def offset_for(self, program_text: str) -> Seed:
        """What to add to the seeds of a program that is called. The first to draw keeps its own numbers."""
        if self.parent is None:
            is_first = self.count == 0
            self.parent = _hashed(program_text)
            if is_first:
                return 0
        return self.next()


class TripStreams(Streams):
    """The streams in the body of a loop: those outside it, moved on by a stride for each trip."""

    def __init__(self, trip: Tensor):
        super().__init__(0)
        self.outer = current_streams() or Streams()
        self.trip = trip
        self.depth: int = self.outer.depth + 1 if isinstance(self.outer, TripStreams) else 1

    def next(self) -> Seed:
        return self.trip * _hashed("loop", self.depth) + self.outer.next()

    def offset_for(self, program_text: str) -> Seed:
        # The stride is not that of the program's own loops, with whose trips ours would otherwise trade places.
        return self.trip * _hashed(program_text, self.depth) + self.outer.offset_for(program_text)


def current_streams() -> Streams | None:
    return _CURRENT.get()


def is_unseeded(seed: Seed) -> bool:
    return type(seed) is int and seed == 0


def seed_parameter(call: Call) -> str | None:
    """The name of the argument that decides what the call draws, if it draws."""
    if call.op.has(Random) and "seed" in call.args:
        return "seed"
    if is_unseeded(call.args.get(BODY_SEED, 0)):
        return None
    return BODY_SEED


def is_random(call: Call) -> bool:
    return call.op.has(Random) or seed_parameter(call) is not None


def seeded(call: Call) -> Call:
    """The call, with a seed of its own if it is random and has none."""
    if seed_parameter(call) == "seed" and is_unseeded(call.args["seed"]) and (streams := current_streams()):
        return Call(call.op, call.args | {"seed": streams.next()})
    return call
