"""The two claims, each as a list of obligations for every case of the sizes."""

from collections.abc import Callable, Collection, Generator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

from ....dialects import pd
from ....dialects.core.dtypes import FLOATS
from ....dialects.ir.signature import Argument
from ....dialects.shapes.dims import static
from . import linear
from .algebra import at_most, attached, detached, index_of, substituted, variable
from .calculus import Derivative
from .facts import away_from
from .programs import DecodedFunction, Machine, Refused, Run, admit, any_inputs, filled, unknown
from .sizes import Rejected, equal, for_each_case
from .terms import ONE, ZERO, Kind, Term, Undecided, added, as_term
from .values import Index, Need, Role, SymbolicTensor, Value, total
from .vanishing import Vanishing, plainly_vanishes
from .world import World, world

MAX_CASES_OF_A_CONDITION = 12  # beyond them, it is reported rather than proved


class StuckPoint(NamedTuple):
    """Where a proof got stuck. It is only a hint for the search for a counterexample."""

    goal: Term  # what is left of it
    terms: Sequence[Term]  # those that it began with
    cotangent: tuple[int, Index] | None  # which one was 1, and where


class Listener:
    """Is told what the claim leaves out. Each call comes while the proof's assumptions are in force."""

    def case(self) -> None:
        """Another case of the sizes begins."""

    def condition(self, need: Need, case: Sequence[Term]) -> None:
        """The claim is only for inputs that meet this need."""

    def kink(self, need: Need) -> None:
        """The claim is not for points at which the sign of this difference changes."""

    def refusal(self, op: str) -> None:
        """The claim is not for sizes, held in inputs, that this op refuses."""

    def stuck(self, place: StuckPoint) -> None: ...


@dataclass
class Case:
    """The proof in one case of the sizes."""

    conditions: Sequence[Term]
    listener: Listener
    inputs: Sequence[SymbolicTensor] = ()
    moving: Collection[str] = ()  # the inputs that are differentiated by
    given: list[Need] = field(default_factory=list[Need])  # facts for all indices
    machine: Machine = field(default_factory=Machine)

    def start(self, function: DecodedFunction) -> Run | None:
        """Runs the program that the claim is about. None if these sizes are not among those that it takes."""
        try:
            self.inputs = any_inputs(function.signature)
        except Rejected:
            return None
        try:
            run = self.machine.run(function, self.inputs)
        except Refused as refusal:
            if not world().is_possible():
                return None
            # Its signature cannot rule out what depends on data. Anything else, it should have.
            if not any(_depends_on_data(condition) for condition in self.conditions):
                raise Undecided(f"{refusal} was not shown to take all the sizes that the program requires") from None
            self.listener.refusal(str(refusal))
            return None
        self.grant([*run.checks, *(need for out in run.outputs for need in out.all_needs())])
        return run

    def follow(self, function: DecodedFunction, inputs: Sequence[SymbolicTensor]) -> Run:
        """Runs the program that is to be verified, which must take these sizes."""
        try:
            admit(function.signature, inputs)
            return self.machine.run(function, inputs)
        except (Rejected, Refused) as refusal:
            self.show(ONE, [], f"{refusal or 'the signature'} may refuse sizes that the program takes")
            raise _Impossible from None

    def grant(self, needs: Sequence[Need]) -> None:
        """Take the first program to be in its domain, and report as much of that as does not go without saying."""
        needs = list(dict.fromkeys(needs))
        self.given += needs
        known = [need for need in needs if need.role is Role.LEMMA]
        for need in needs:
            if need.role is Role.KINK:
                self.listener.kink(_at_any_size(need))
                self.given.append(_at_any_size(need))
            elif need.role is not Role.LEMMA and not self.meets(need, known):
                if need.role is Role.FINITE:
                    raise Undecided(f"{need.op} may compute with an infinity")
                if not need.guards and self.meets(need._replace(claim=1 - need.claim), known):
                    need = need._replace(claim=ZERO)
                self.listener.condition(_at_any_size(need), self.conditions)
                self.given.append(_at_any_size(need))
                known.append(need)

    def demand(self, needs: Sequence[Need]) -> None:
        """Prove that the second program is in its domain wherever the first is, or at least almost everywhere."""
        needs = [need for need in dict.fromkeys(needs) if need.role is not Role.KINK and need not in self.given]
        known = self._usable(self.given + [need for need in needs if need.role is Role.LEMMA])
        for need in needs:
            if need.role is not Role.LEMMA:
                with _failure_of(need) as (failure, about):
                    self.show(failure, known, f"{need.op} may leave its domain where the program does not", about)
        self.given += needs

    def meets(self, need: Need, facts: Sequence[Need]) -> bool:
        facts = self._usable(facts)
        with _failure_of(need) as (failure, about):
            return Vanishing(facts, iter(range(MAX_CASES_OF_A_CONDITION)))(failure, about)

    def _usable(self, facts: Sequence[Need]) -> list[Need]:
        memo = world().scope.memo
        usable = list(dict.fromkeys(facts))
        for place, fact in enumerate(usable):
            if fact.role is Role.KINK:
                if ("away", fact) not in memo:
                    memo["away", fact] = away_from(fact, self.moving)
                usable[place] = memo["away", fact]
        return usable

    def show(
        self,
        difference: Term,
        facts: Sequence[Need],
        complaint: str,
        about: Sequence[Term] = (),
        cotangent: tuple[int, Index] | None = None,
    ) -> None:
        """Prove that a term is 0, or give up on the whole claim."""

        def when_stuck(goal: Term) -> None:
            self.listener.stuck(StuckPoint(goal, [difference, *about], cotangent))

        if plainly_vanishes(difference):
            return
        vanishes = Vanishing(self._usable(facts), count(), when_stuck)
        if not vanishes(difference, about):
            raise Undecided(complaint)

    def show_same_shape(self, first: SymbolicTensor, second: SymbolicTensor, what: str) -> None:
        if (first.rank, first.dtype) != (second.rank, second.dtype) or not all(map(equal, first.shape, second.shape)):
            self.show(ONE, [], f"{what} may have the wrong shape")
            raise _Impossible

    def show_same(self, first: SymbolicTensor, second: SymbolicTensor, what: str) -> None:
        if first is not second:
            self.show_same_shape(first, second, what)
            self.demand(second.all_needs())
            with _anywhere(first, "o") as index:
                a = first[index]
                b = second[index]
                facts = [need for need in (*self.given, *a.needs, *b.needs) if need.role is not Role.KINK]
                self.show(a.term - b.term, facts, f"{what} was not shown to be the same in both", index)


class _Impossible(Exception):
    """No sizes fall into this case."""


def _depends_on_data(term: Term) -> bool:
    return any(each.kind in (Kind.ELEMENT, Kind.SUM, Kind.CHOICE) for each in term.parts)


def _at_any_size(need: Need) -> Need:
    """Drop the guards that say a tensor is not empty: `log(x) + y` is to need a positive `x` even if `y` is empty."""

    def says_not_empty(guard: Term) -> bool:
        bracket = guard.atom
        if bracket is None or bracket.variables or _depends_on_data(guard):
            return False
        return bracket.kind is Kind.IS_POSITIVE and at_most(ZERO, bracket.args[0]) == 1

    if need.claim.value is not None:
        return need
    return need._replace(guards=tuple(guard for guard in need.guards if not says_not_empty(guard)))


@contextmanager
def _anywhere(x: SymbolicTensor, name: str) -> Generator[Index]:
    """An index of a tensor. That there is one is assumed from here on."""
    with world().supposing():
        world().assume_in_range(variables := x.variables(name))
        yield index_of(variables)


@contextmanager
def _failure_of(need: Need) -> Generator[tuple[Term, list[Term]]]:
    """A term that is 0 if the need is met at any one index, and other terms that tell which facts may help."""
    renaming = {over: variable(over.range).term for over in need.variables}
    guards = [substituted(guard, renaming) for guard in need.guards]
    failure = 1 - substituted(need.claim, renaming)
    with world().supposing(*guards):
        world().assume_in_range(term.atoms[0] for term in renaming.values())
        yield failure, [*guards, *renaming.values()]


def _in_every_case(prove: Callable[[Case], None], listener: Listener, deadline: float) -> None:
    def in_one(conditions: Sequence[Term]) -> None:
        listener.case()
        with suppress(_Impossible):
            prove(Case(conditions, listener))

    with World(deadline).entered():
        for_each_case(in_one)


def prove_equal(
    first: DecodedFunction, second: DecodedFunction, shared: Collection[str], listener: Listener, deadline: float
) -> None:
    """Wherever the first is in its domain, the second is too, and has the same results. Raises `Undecided` otherwise.

    Inputs go by position. Of the weights, only the `shared` ones are the same in both.
    """

    def prove(case: Case) -> None:
        if (run := case.start(first)) is None:
            return
        weights = {a.name: x for a, x in zip(first.signature.arguments, case.inputs, strict=True) if a.name in shared}
        own = [weights.get(weight.name) or _other_weight(weight) for weight in second.signature.weights]
        other = case.follow(second, [*case.inputs[: len(first.signature.inputs)], *own])
        case.demand(other.checks)
        for place, pair in enumerate(zip(run.outputs, other.outputs, strict=True)):
            case.show_same(*pair, f"out{place}")

    _in_every_case(prove, listener, deadline)


def _other_weight(weight: Argument) -> SymbolicTensor:
    return unknown(f"<the other {weight.name}>", tuple(map(as_term, static(*weight.shape))), weight.dtype)


def prove_gradient(forward: DecodedFunction, gradient: DecodedFunction, listener: Listener, deadline: float) -> None:
    """`gradient` gives the outputs of `forward`, and then their derivatives times the cotangents."""
    _in_every_case(lambda case: _GradientCase(case, forward, gradient).prove(), listener, deadline)


class _GradientCase:
    def __init__(self, case: Case, forward: DecodedFunction, gradient: DecodedFunction):
        self.case = case
        self.forward = forward
        self.gradient = gradient
        case.moving = set(gradient.signature.gradients.values())

    def prove(self) -> None:
        case = self.case
        signature = self.gradient.signature
        if (run := case.start(self.forward)) is None:
            return
        self.checks = run.checks
        self.named = {a.name: x for a, x in zip(self.forward.signature.arguments, case.inputs, strict=True)}
        self.losses = self._losses_of(run)
        self.detaches = any(step.op is pd.share_data for step in run.steps)
        self.differentiated = self._detached_losses()
        names = [argument.name for argument in signature.arguments if argument.role == "cotangent"]
        if len(names) not in (0, len(self.losses)):
            raise Undecided("it does not take one cotangent for each floating-point output")
        cotangents = [unknown(name, out.shape, out.dtype) for name, out in zip(names, self.losses, strict=False)]
        general = self.follow(names, cotangents)
        outputs = [out for place, out in enumerate(general.outputs) if place not in signature.gradients]
        for place, pair in enumerate(zip(run.outputs, outputs, strict=True)):
            case.show_same(*pair, f"out{place}")
        for place, name in signature.gradients.items():
            case.show_same_shape(self.named[name], general.outputs[place], f"the gradient of {name}")
        case.demand(general.checks)
        self.checks += general.checks
        if cotangents and linear.is_affine(general, cotangents):
            self.by_rows(general, cotangents, self.follow(names, [filled(g.shape, g.dtype) for g in cotangents]))
        else:
            self.all_at_once(general, cotangents)

    def _losses_of(self, run: Run) -> list[SymbolicTensor]:
        updates = self.forward.signature.updates
        return [out for place, out in enumerate(run.outputs) if out.dtype in FLOATS and place not in updates]

    def _detached_losses(self) -> list[SymbolicTensor]:
        """Run the forward program again, with each result of `share_data` marked as a constant for derivatives."""
        if not self.detaches:
            return self.losses
        try:
            return self._losses_of(Machine(self.case.machine.constant, detached).run(self.forward, self.case.inputs))
        except Refused as refusal:
            raise Undecided(f"{refusal} takes sizes that come from a detached value") from None

    def derivative(self, term: Term, name: str, index: Index) -> Term:
        """Differentiate a term that is made of the `differentiated` losses."""
        slope = Derivative(name, index)(term)
        if self.detaches:
            return attached(slope)
        return slope

    def follow(self, names: Sequence[str], cotangents: Sequence[SymbolicTensor]) -> Run:
        tensors = self.named | dict(zip(names, cotangents, strict=True))
        return self.case.follow(self.gradient, [tensors[a.name] for a in self.gradient.signature.arguments])

    def facts(self, *values: Value, of_gradient: Value) -> list[Need]:
        """List what may be assumed. Of the kinks, only those of the forward program are left out of the claim."""
        forward = [need for value in values for need in value.needs]
        others = [*of_gradient.needs, *self.checks]
        return forward + [need for need in others if need.role is not Role.KINK]

    def by_rows(self, general: Run, cotangents: Sequence[SymbolicTensor], at_zero: Run) -> None:
        """The gradients are 0 where the cotangents are, and their linear part is the Jacobian, entry by entry."""
        case = self.case
        gradients = self.gradient.signature.gradients
        for place, name in gradients.items():
            case.demand(at_zero.outputs[place].all_needs())
            with _anywhere(self.named[name], "j") as j:
                offset = at_zero.outputs[place][j]
                case.show(
                    offset.term, self.facts(of_gradient=offset), f"the gradient of {name} may ignore the cotangent"
                )
        for which, (out, cotangent) in enumerate(zip(self.losses, cotangents, strict=True)):
            with _anywhere(out, "o") as o:
                if not world().is_possible():  # the output is empty
                    continue
                spots = linear.spread(general, cotangents, cotangent, o)
                for place, name in gradients.items():
                    with _anywhere(self.named[name], "j") as j:
                        entry = linear.read(spots.get(general.outputs[place], []), j)
                        difference = entry - self.derivative(self.differentiated[which][o].term, name, j)
                        if difference != 0:
                            facts = self.facts(out[o], of_gradient=at_zero.outputs[place][j])
                            case.show(difference, facts, _complaint(name), [*o, *j], (which, o))

    def all_at_once(self, general: Run, cotangents: Sequence[SymbolicTensor]) -> None:
        """Each gradient is the derivative of the sum of the outputs times their cotangents, which are 1 if absent."""
        weights = cotangents or [SymbolicTensor(out.shape, out.dtype, lambda _: Value(ONE)) for out in self.losses]
        losses = list(map(_inner_product, self.losses, weights))
        whole = added(product.term for product in map(_inner_product, self.differentiated, weights))
        for place, name in self.gradient.signature.gradients.items():
            self.case.demand(general.outputs[place].all_needs())
            with _anywhere(self.named[name], "j") as j:
                claimed = general.outputs[place][j]
                derivative = self.derivative(whole, name, j)
                self.case.show(claimed.term - derivative, self.facts(*losses, of_gradient=claimed), _complaint(name), j)


def _inner_product(out: SymbolicTensor, weights: SymbolicTensor) -> Value:
    return total(weights.shape, lambda index: out[index] * weights[index])


def _complaint(name: str) -> str:
    return f"the gradient of {name} was not shown to be the derivative"
