"""Seeds for the random ops that were given none. Ops are pure, so two with one seed would draw the same numbers."""

from contextvars import ContextVar, Token
from hashlib import blake2b
from typing import Self

from .schema import Call
from .traits import Random

BODY_SEED = "body_seed"  # the parameter in which a user's op keeps the `parent` of its streams
_CURRENT: ContextVar["Streams | None"] = ContextVar("streams", default=None)


class Streams:
    """Hands out negative seeds, which are kept for this: -1, -2 and so on in a program.

    The body of a user's op runs many times, and must draw the same numbers each time. It gets streams of its own,
    whose seeds are a hash of the count and of the op's own seed, the `parent`.
    """

    def __init__(self, parent: int | None = None):
        self.parent, self.count = parent, 0
        self._tokens: list[Token[Streams | None]] = []

    def __enter__(self) -> Self:
        self._tokens.append(_CURRENT.set(self))
        return self

    def __exit__(self, *_: object) -> None:
        _CURRENT.reset(self._tokens.pop())

    def next(self) -> int:
        self.count += 1
        return -self.count if self.parent is None else derived_seed(self.parent, self.count)


def derived_seed(parent: int, child: int) -> int:
    return -1 - int.from_bytes(blake2b(f"{parent} {child}".encode(), digest_size=7).digest())


def current_streams() -> Streams | None:
    return _CURRENT.get()


def is_random(call: Call) -> bool:
    return call.op.has(Random) or call.args.get(BODY_SEED, 0) != 0


def seeded(call: Call) -> Call:
    """The call, with a seed of its own if it is random and has none."""
    if call.op.has(Random) and type(seed := call.args["seed"]) is int and seed == 0 and (streams := current_streams()):
        return Call(call.op, call.args | {"seed": streams.next()})
    return call
