"""Tries a proof of the whole program, then a counterexample, and then a proof by composition."""

import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TypeAlias

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp

from ...dialects.core.grad_op import GradOp
from ...dialects.errors import Error
from ...dialects.ir.operation import PdOperation
from ...dialects.ir.signature import Signature, main_function
from ...lowering.transforms.autodiff import differentiate
from ..search.check import forward_part
from ..search.runner import Runner
from .proof import Proof
from .refuting import Hint, hint_at, refute
from .trusted import claims
from .trusted.composition import Part, decomposed_into_parts, same_gradients
from .trusted.programs import DecodedFunction
from .trusted.terms import Term, Undecided
from .trusted.values import Need
from .trusted.world import OutOfTime
from .wording import Conditions, kink_text

GRADIENT = "at every size, the decomposed gradient is the derivative of the forward program"
EQUALITY = "at every size, the two programs give the same results"
COMPOSED = (
    "the reverse walk, which joins the grad ops by the chain rule; `check` tests it",
    "the folds and the shape analysis between one op and the next; those within an op are proved",
)
MAX_GRAD_OPS_AT_ONCE = 6  # grad ops in a program that is tried whole first
SHARE_OF_PROOFS = 0.8  # of the time; the rest is for finding a counterexample
SHARE_OF_THE_WHOLE = 0.2  # of the time, where composition can follow
SHARE_OF_A_PART = 0.05  # of the time, before a part is opened
SHARE_OF_A_FIRST_SEARCH = 0.1  # of the time, for a counterexample before composition is tried
TRIALS_OF_A_COMPOSITION = 4
Lower: TypeAlias = Callable[[ModuleOp], ModuleOp]  # gives a decomposed copy


class _Notes(claims.Listener):
    def __init__(self, signature: Signature, moving: Collection[str], tick: Callable[[], object]):
        self.signature = signature
        self.moving = moving
        self.tick = tick
        self.conditions = Conditions()
        self.refusals: list[str] = []
        self.kinks: list[str] = []
        self.hints: list[Hint] = []

    def case(self) -> None:
        self.tick()

    def condition(self, need: Need, case: Sequence[Term]) -> None:
        if need.claim == 0 and not need.guards and all(test == 1 for test in case):
            raise Undecided(f"{need.op} is never in its domain")
        self.conditions.add(need, case)

    def kink(self, need: Need) -> None:
        if text := kink_text(need, self.moving):
            self.kinks.append(text)

    def refusal(self, op: str) -> None:
        self.refusals.append(f"{op} accepts the sizes that it gets from the inputs")

    def stuck(self, place: claims.StuckPoint) -> None:
        with suppress(Undecided):
            if hint := hint_at(place, self.signature):
                self.hints.append(hint)


class Attempts:
    """`lower` decomposes with the user's rules, and `define` without: its result is what a program means."""

    def __init__(self, timeout: float, define: Lower, lower: Lower, tick: Callable[[], object]):
        self.start = time.monotonic()
        self.timeout = timeout
        self.define = define
        self.lower = lower
        self.tick = tick
        self.hints: list[Hint] = []
        self.of_parts: dict[tuple[str, ...], Proof] = {}

    def _until(self, share: float) -> float:
        return self.start + share * self.timeout

    def _share_used(self) -> float:
        return (time.monotonic() - self.start) / self.timeout

    def _tried(self, claim: str, prove: Callable[..., None], first: ModuleOp, second: ModuleOp, share: float) -> Proof:
        functions = [main_function(module) for module in (first, second)]
        if claim is GRADIENT:
            moving = Signature.read(functions[1]).gradients.values()
        else:
            moving = ()
        notes = _Notes(Signature.read(functions[0]), moving, self.tick)
        try:
            prove(*map(DecodedFunction, functions), listener=notes, deadline=self._until(share))
        except (Undecided, RecursionError) as error:
            self.hints += notes.hints
            if isinstance(error, RecursionError):
                reason = "its terms nest too deeply"
            else:
                reason = str(error)
            return Proof(
                "unknown", claim, reason=f"{reason}, in {self.timeout:g} s" if isinstance(error, OutOfTime) else reason
            )
        return Proof(
            "proved",
            claim,
            tuple(dict.fromkeys([*notes.conditions, *notes.refusals])),
            tuple(dict.fromkeys(notes.kinks)),
        )

    def _or_refuted(self, proof: Proof, reference: Runner, other: Runner, share: float = 1) -> Proof:
        missing = [w for each in (reference, other) for w in each.signature.weights if w.name not in each.parameters]
        if missing or (proof and not proof.parts):
            return proof
        # The kinks and conditions of single ops can be such that no input to the whole avoids them.
        hints, most = ([], TRIALS_OF_A_COMPOSITION) if proof else (self.hints, None)
        found = refute(reference, other, hints, self._until(share), most, as_equals=proof.claim is EQUALITY)
        if found is None:
            return proof
        return Proof("refuted", proof.claim, counterexample=found)

    def equality(self, first: Runner, second: Runner) -> Proof:
        def is_shared(name: str) -> bool:
            mine = first.parameters.get(name)
            theirs = second.parameters.get(name)
            return mine is theirs or np.array_equal(np.asarray(mine), np.asarray(theirs))

        shared = [weight.name for weight in first.signature.weights if is_shared(weight.name)]
        prove = partial(claims.prove_equal, shared=shared)
        proof = self._tried(EQUALITY, prove, self.define(first.module), self.define(second.module), SHARE_OF_PROOFS)
        return self._or_refuted(proof, first, second)

    def given_gradient(self, gradient: Runner) -> Proof:
        """Of a program that holds its gradients already. Its own outputs are the forward program."""
        low = Runner("decomposition", self.lower(gradient.module), gradient.parameters)
        try:
            forward = forward_part(gradient)
        except Error as error:
            return Proof("unknown", GRADIENT, reason=str(error))
        if forward is None:
            reason = "it does not say which gradients are of which outputs; give the forward program, or `against`"
            return Proof("unknown", GRADIENT, reason=reason)
        proof = self._tried(GRADIENT, claims.prove_gradient, self.define(forward.module), low.module, SHARE_OF_PROOFS)
        return self._or_refuted(proof, gradient, low)

    def gradient(self, forward: ModuleOp, gradient: Runner, *, forward_rules: bool) -> Proof:
        """`gradient` is what the reverse walk made of `forward`."""
        low = Runner("decomposition", self.lower(gradient.module), gradient.parameters)
        whole = partial(self._tried, GRADIENT, claims.prove_gradient, self.define(forward), low.module)
        names = [
            op.name for op in gradient.module.walk() if isinstance(op, PdOperation) and isinstance(op.SCHEMA, GradOp)
        ]
        if len(names) <= MAX_GRAD_OPS_AT_ONCE:
            proof = whole(SHARE_OF_THE_WHOLE)
            proof = self._or_refuted(proof, gradient, low, self._share_used() + SHARE_OF_A_FIRST_SEARCH)
            if proof.status != "unknown":
                return proof
        proof = self._composed(gradient.func, forward_rules, is_tried=len(names) == 1)
        if not proof and len(names) == 1 and not (proof := whole(SHARE_OF_PROOFS)):
            proof = replace(proof, reason=f"{names[0]}: {proof.reason}")
        return self._or_refuted(proof, gradient, low)

    def _composed(self, gradient: FuncOp, forward_rules: bool, *, is_tried: bool = False) -> Proof:
        """`is_tried` says that it has one grad op, which has just resisted a proof."""
        try:
            parts, held, comparing = decomposed_into_parts(gradient, forward_too=forward_rules)
        except Undecided as error:
            return Proof("unknown", GRADIENT, reason=str(error))
        conditions = [f"the result of {op} counts as a constant" for op in held]
        kinks = [f"ties and thresholds within {op}" for op in comparing]
        count = 0
        for part in parts:
            key = (str(part.module), *part.wrt)
            earlier = len(self.hints)
            if key not in self.of_parts:
                self.of_parts[key] = self._part(part, forward_rules, is_tried=is_tried)
                count += self.of_parts[key].parts or 1
            if not (proof := self.of_parts[key]):
                self.hints[earlier:] = [Hint(hint.sizes) for hint in self.hints[earlier:]]  # its inputs are not ours
                return Proof("unknown", GRADIENT, reason=f"{part.op}{'_grad' if part.wrt else ''}: {proof.reason}")
            conditions += (text if proof.trusted else f"in the op's own terms, {text}" for text in proof.conditions)
            kinks += proof.kinks
        conditions.append("every value that is computed with is finite")
        return Proof("proved", GRADIENT, tuple(dict.fromkeys(conditions)), tuple(dict.fromkeys(kinks)), COMPOSED, count)

    def _part(self, part: Part, forward_rules: bool, *, is_tried: bool) -> Proof:
        """An op that resists is opened, if its gradient is just what the reverse walk makes of its body."""
        meaning = self.define(part.module)
        if not part.wrt:
            prove = partial(claims.prove_equal, shared=())
            return self._tried(EQUALITY, prove, meaning, self.lower(part.module), SHARE_OF_PROOFS)
        low = self.lower(_differentiated(part.module, part.wrt))
        whole = partial(self._tried, GRADIENT, claims.prove_gradient, meaning, low)
        body = part.opened()
        body = body and _differentiated(body, part.wrt)
        if body is None or not same_gradients(main_function(self.lower(body)), main_function(low)):
            if is_tried:
                return Proof("unknown", GRADIENT, reason="it has a rule")
            return whole(SHARE_OF_PROOFS)
        if not is_tried and (proof := whole(min(self._share_used() + SHARE_OF_A_PART, SHARE_OF_PROOFS))):
            return proof
        return self._composed(main_function(body), forward_rules)


def _differentiated(module: ModuleOp, wrt: Sequence[str]) -> ModuleOp:
    module = module.clone()
    differentiate(main_function(module), wrt)
    return module
