"""Tries a proof of the whole program, then a counterexample, and then a proof by composition."""

import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TypeAlias

import numpy as np
from xdsl.dialects.builtin import ModuleOp, NameLoc
from xdsl.dialects.func import FuncOp

from ...dialects.core.dtypes import Array
from ...dialects.core.grad_op import GradOp
from ...dialects.errors import Error
from ...dialects.ir.analysis import Analysis
from ...dialects.ir.operation import PdOperation
from ...dialects.ir.signature import Signature, main_function
from ...lowering.transforms.autodiff import differentiate
from ..search.check import forward_part
from ..search.runner import Runner
from ..search.validity import has_valid_input
from .proof import Proof
from .refuting import Hint, hint_at, refute
from .trusted import claims
from .trusted.composition import Part, decomposed_into_parts, same_gradients, stops_gradients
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
    """The attempts at one proof, which share its time.

    `lower` decomposes with the user's rules, and `define` without: its result is what a program means.
    """

    def __init__(self, timeout: float, define: Lower, lower: Lower, tick: Callable[[], object]):
        self.start = time.monotonic()
        self.timeout = timeout
        self.define = define
        self.lower = lower
        self.tick = tick
        self.hints: list[Hint] = []
        self.of_parts: dict[tuple[str, ...], Proof] = {}
        self.ran_out_of_time = False  # whether the last attempt that failed did so for that reason

    def _until(self, share: float) -> float:
        return self.start + share * self.timeout

    def _after(self, share: float) -> float:
        """Give the share of the time that is used once this much more has passed."""
        return (time.monotonic() - self.start) / self.timeout + share

    def _tried(self, claim: str, prove: Callable[..., None], first: ModuleOp, second: ModuleOp, share: float) -> Proof:
        functions = [main_function(module) for module in (first, second)]
        moving: Collection[str] = ()
        if claim is GRADIENT:
            moving = Signature.read(functions[1]).gradients.values()
        notes = _Notes(Signature.read(functions[0]), moving, self.tick)
        try:
            prove(*map(DecodedFunction, functions), listener=notes, deadline=self._until(share))
        except (Undecided, RecursionError) as error:
            self.hints += notes.hints
            self.ran_out_of_time = isinstance(error, OutOfTime)
            if isinstance(error, RecursionError):
                return Proof("unknown", claim, reason="its terms nest too deeply")
            if self.ran_out_of_time:
                return Proof("unknown", claim, reason=f"{error}, in {self.timeout:g} s")
            return Proof("unknown", claim, reason=str(error))
        return Proof("proved", claim, _distinct([*notes.conditions, *notes.refusals]), _distinct(notes.kinks))

    def _or_refuted(self, proof: Proof, reference: Runner, other: Runner, share: float = 1) -> Proof:
        """Look for a counterexample, unless the program was proved in one piece."""
        missing = [w for each in (reference, other) for w in each.signature.weights if w.name not in each.parameters]
        if missing or (proof and not proof.trusted):
            return proof
        as_equals = proof.claim is EQUALITY
        if proof:  # the kinks of single ops can be such that no input to the whole avoids them
            found = refute(reference, other, [], self._until(share), TRIALS_OF_A_COMPOSITION, as_equals=as_equals)
        else:
            found = refute(reference, other, self.hints, self._until(share), None, as_equals=as_equals)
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
        return _unless_vacuous(self._or_refuted(proof, first, second), first.module, first.parameters)

    def given_gradient(self, gradient: Runner) -> Proof:
        """Prove a program that holds its gradients already. Its own outputs are the forward program."""
        low = Runner("decomposition", self.lower(gradient.module), gradient.parameters)
        try:
            forward = forward_part(gradient)
        except Error as error:
            return Proof("unknown", GRADIENT, reason=str(error))
        if forward is None:
            reason = "it does not say which gradients are of which outputs; give the forward program, or `against`"
            return Proof("unknown", GRADIENT, reason=reason)
        proof = self._tried(GRADIENT, claims.prove_gradient, self.define(forward.module), low.module, SHARE_OF_PROOFS)
        proof = _with_constants(self._or_refuted(proof, gradient, low), forward.module)
        return _unless_vacuous(proof, forward.module, gradient.parameters)

    def gradient(self, forward: ModuleOp, gradient: Runner, *, forward_rules: bool) -> Proof:
        """Prove `gradient`, which is what the reverse walk made of `forward`."""
        proof = self._whole_or_composed(forward, gradient, forward_rules)
        return _unless_vacuous(_with_constants(proof, forward), forward, gradient.parameters)

    def _whole_or_composed(self, forward: ModuleOp, gradient: Runner, forward_rules: bool) -> Proof:
        low = Runner("decomposition", self.lower(gradient.module), gradient.parameters)
        whole = partial(self._tried, GRADIENT, claims.prove_gradient, self.define(forward), low.module)
        names = [
            op.name for op in gradient.module.walk() if isinstance(op, PdOperation) and isinstance(op.SCHEMA, GradOp)
        ]
        if len(names) > MAX_GRAD_OPS_AT_ONCE:
            return self._or_refuted(self._composed(gradient.func, forward_rules), gradient, low)
        first = self._or_refuted(whole(SHARE_OF_THE_WHOLE), gradient, low, self._after(SHARE_OF_A_FIRST_SEARCH))
        if first.status != "unknown":
            return first
        needs_more_time = self.ran_out_of_time
        proof = self._composed(gradient.func, forward_rules, is_tried=len(names) == 1)
        if not proof and len(names) == 1:
            proof = whole(SHARE_OF_PROOFS) if needs_more_time else first
            if not proof:
                proof = replace(proof, reason=f"{names[0]}: {proof.reason}")
        return self._or_refuted(proof, gradient, low)

    def _composed(self, gradient: FuncOp, forward_rules: bool, *, is_tried: bool = False) -> Proof:
        """Prove each distinct op by itself. `is_tried` says that there is one, which has just resisted a proof."""
        try:
            parts, comparing = decomposed_into_parts(gradient, forward_too=forward_rules)
        except Undecided as error:
            return Proof("unknown", GRADIENT, reason=str(error))
        conditions: list[str] = []
        kinks = [f"ties and thresholds within {op}" for op in comparing]
        for part in parts:
            key = (str(part.module), *part.wrt)
            earlier = len(self.hints)
            if key not in self.of_parts:
                self.of_parts[key] = self._part(part, forward_rules, is_tried=is_tried)
            if not (proof := self.of_parts[key]):
                self.hints[earlier:] = [Hint(hint.sizes) for hint in self.hints[earlier:]]  # its inputs are not ours
                return Proof("unknown", GRADIENT, reason=f"{part.name}: {proof.reason}")
            if proof.trusted:  # it was opened, and its own parts have worded these
                conditions += proof.conditions
            else:
                conditions += (f"in the op's own terms, {text}" for text in proof.conditions)
            kinks += proof.kinks
        conditions.append("every value that is computed with is finite")
        count = sum(1 for proof in self.of_parts.values() if proof and not proof.trusted)
        return Proof("proved", GRADIENT, _distinct(conditions), _distinct(kinks), COMPOSED, count)

    def _part(self, part: Part, forward_rules: bool, *, is_tried: bool) -> Proof:
        """Prove one op. One that resists is opened, if its gradient is just what the reverse walk makes of its body."""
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
        if not is_tried and (proof := whole(min(self._after(SHARE_OF_A_PART), SHARE_OF_PROOFS))):
            return proof
        return self._composed(main_function(body), forward_rules)


def _distinct(texts: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(texts))


def _with_constants(proof: Proof, forward: ModuleOp) -> Proof:
    """Add to the conditions that the program's own ops without a gradient are held constant."""
    if not proof:
        return proof
    analysis = Analysis(main_function(forward))
    steps = zip(analysis.operations, analysis.steps, strict=True)
    written = (step for operation, step in steps if not isinstance(operation.location, NameLoc))
    held = (f"the result of {call.op} counts as a constant" for call, made in written if stops_gradients(call, made))
    return replace(proof, conditions=_distinct([*held, *proof.conditions]))


def _unless_vacuous(proof: Proof, program: ModuleOp, parameters: Mapping[str, Array]) -> Proof:
    """Let a proof stand only if some input is in the domain. One by composition needs every op to be in its own."""
    if not proof or has_valid_input(program, parameters, for_every_op=bool(proof.trusted)):
        return proof
    reason = "no input was found at which the program is defined, so a proof might claim nothing"
    return Proof("unknown", proof.claim, reason=reason)


def _differentiated(module: ModuleOp, wrt: Sequence[str]) -> ModuleOp:
    module = module.clone()
    differentiate(main_function(module), wrt)
    return module
