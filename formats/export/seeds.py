"""Random numbers in an export: the call's seed becomes an input, and each draw is the interpreter's SplitMix64."""

from abc import ABC, abstractmethod
from typing import Generic, TypeVar

import numpy as np
from xdsl.dialects.func import FuncOp

from ...dialects.core.dtypes import INT64, DType
from ...dialects.ir.functions import FunctionEditor
from ...dialects.ir.signature import Argument, unique
from ...interp.kernels.sources import GOLDEN_GAMMA, MIX_STEPS, mix
from ...lowering.transforms.seeds import WithCallSeed, draws_numbers

V = TypeVar("V")  # a value of the other format


def with_seed_input(func: FuncOp) -> FuncOp:
    """Return `func` if it draws nothing, or else a copy whose last input, `seed`, is the seed of the call."""
    if not draws_numbers(func):
        return func
    with FunctionEditor(func.clone()) as editor:
        name = unique("seed", (argument.name for argument in editor.signature.arguments))
        seed = editor.add_argument(len(editor.signature.inputs), Argument(name, (), INT64))
        with WithCallSeed(editor.emitter, seed):
            outputs = editor.emitter.rewrite(editor.inputs)
        editor.finish(outputs)
    return editor.func


def digits(dtype: DType) -> int:
    """How many random bits a number of this dtype holds."""
    return np.finfo(dtype).nmant + 1


class SplitMix(ABC, Generic[V]):
    """The generator, in a format's arithmetic modulo 2**64."""

    @abstractmethod
    def constant(self, word: int) -> V: ...

    @abstractmethod
    def add(self, x: V, y: V) -> V: ...

    @abstractmethod
    def multiply(self, x: V, y: V) -> V: ...

    @abstractmethod
    def xor(self, x: V, y: V) -> V: ...

    @abstractmethod
    def shift_right(self, x: V, count: int) -> V: ...

    def draw(self, places: V, seed: V | int, call_seed: V, count: int) -> V:
        """Return `count` random bits for each of `places`, which count from 0."""
        gamma = self.constant(GOLDEN_GAMMA)
        if isinstance(seed, int):
            stream = self.constant(mix(seed % 2**64))
        else:
            stream = self._mixed(seed, 64)
        key = self._mixed(self.add(stream, self.multiply(call_seed, gamma)), 64)
        states = self.add(self.multiply(places, gamma), self.add(key, gamma))
        return self.shift_right(self._mixed(states, count), 64 - count)

    def _mixed(self, bits: V, count: int) -> V:
        """Only the highest `count` bits are right."""
        for shift, factor in MIX_STEPS:
            if factor != 1:
                bits = self.multiply(self.xor(bits, self.shift_right(bits, shift)), self.constant(factor))
            elif shift < count:
                bits = self.xor(bits, self.shift_right(bits, shift))
        return bits
