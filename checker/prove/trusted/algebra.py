"""The functions that make terms. Each simplifies by identities that hold wherever the variables are in range."""

from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from math import floor as round_down
from math import gcd

from .terms import ONE, ZERO, Atom, Kind, Label, Monomial, Rational, Term, Undecided, added, as_term, multiplied
from .world import world

MAX_POWER = 64
MAX_DIVISION_STEPS = 32  # steps


def atom(kind: Kind, *args: Term, label: Label = ("", ""), bound: tuple[Atom, ...] = ()) -> Term:
    made = world().intern(kind, *args, label=label, bound=bound)
    if made.is_bracket and (truth := world().decide(made)) is not None:
        return as_term(int(truth))
    return world().scope.solved.get(made, made.term)


def variable(size: Term, name: str | None = None) -> Atom:
    """Make an index that ranges below `size`. Without a name, it is a new one."""
    return world().intern(Kind.INDEX, size, label=(name or f"v{next(world().counter)}", ""))


def index_of(variables: Sequence[Atom]) -> tuple[Term, ...]:
    return tuple(ZERO if each.range == 1 else each.term for each in variables)


def infinity() -> Term:
    return atom(Kind.INFINITY)


# Conditions


def infinite_part(term: Term) -> tuple[Term, Term]:
    """`(a, b)` such that the term is `a * infinity + b`."""
    groups = term.by_power(world().intern(Kind.INFINITY))
    if not groups.keys() <= {1, None}:
        raise Undecided("it computes with an infinity")
    return groups.get(1, ZERO), groups.get(None, ZERO)


def _is_condition(term: Term) -> bool:
    return all(each.is_bracket for each in term.atoms) and len(term.coefficients) <= 64 and term * term == term


def _unit(term: Term) -> Rational:
    """A positive factor that takes all multiples of a term to one form, and keeps integers whole."""
    if term.is_integer:
        return Fraction(1, gcd(*(int(factor) for _, factor in term)))
    return 1 / Fraction(abs(term.leading[1]))


def with_positive_lead(term: Term) -> Term:
    """Choose one of a term and its negative, the same for both."""
    if term.leading[1] > 0:
        return term
    return -term


def is_zero(term: Term) -> Term:
    if term.value is not None:
        return as_term(int(term == 0))
    large, finite = infinite_part(term)
    if large != 0:
        return is_zero(large) * is_zero(finite)
    term = with_positive_lead(term * _unit(term))
    for condition in (term, -term):
        if _is_condition(condition):
            return 1 - condition
    return atom(Kind.IS_ZERO, term)


def is_positive(term: Term) -> Term:
    if term.value is not None:
        return as_term(int(term.value > 0))
    large, finite = infinite_part(term)
    if large != 0:
        return is_positive(large) + is_zero(large) * is_positive(finite)
    if term.is_integer and _is_positive_at_the_last_index(term):
        return ONE
    if _is_condition(term):
        return term
    return atom(Kind.IS_POSITIVE, term * _unit(term))


def _is_positive_at_the_last_index(term: Term) -> bool:
    """Tell whether a term falls with each index and is positive at the last. z3 misses that in `m*n - (i*n + j)`."""
    steps: list[Term] = []
    for over in (each for each in term.atoms if each.kind is Kind.INDEX):
        groups = term.by_power(over)
        if groups.keys() - {None} != {1} or groups[1].variables:
            return False
        steps.append(-groups[1])
        term = groups.get(None, ZERO) + groups[1] * (over.range - 1)
    return bool(steps) and (term.value or 0) > 0 and all(at_most(ZERO, step) == 1 for step in steps)


def at_most(a: Term, b: Term) -> Term:
    if (b - a).is_integer:
        return is_positive(b - a + 1)
    return 1 - is_positive(a - b)


def in_range(index: Term, size: Term) -> Term:
    return at_most(ZERO, index) * is_positive(size - index)


def same_index(first: Sequence[Term], second: Sequence[Term]) -> Term:
    return multiplied(is_zero(a - b) for a, b in zip(first, second, strict=True))


def either(a: Term, b: Term) -> Term:
    return a + b - a * b


# Arithmetic


def power(term: Term, exponent: int) -> Term:
    """Raise a term to a whole power. To the power of 0, it is the condition that the term is not 0."""
    if abs(exponent) > MAX_POWER:
        raise Undecided(f"the exponent {exponent} is too large")
    if exponent == 0:
        return 1 - is_zero(term)
    if exponent > 0:
        return multiplied([term] * exponent)
    if term == 0:
        return ZERO
    monomial, factor = term.leading
    if len(term.coefficients) > 1:
        monomial = ((world().intern(Kind.GROUP, term * (1 / Fraction(factor))), 1),)
    return multiplied(raised(each, count * exponent) for each, count in monomial) * Fraction(factor) ** exponent


def raised(base: Atom, exponent: Rational) -> Term:
    if base.kind is Kind.GROUP and exponent > 0:
        return power(base.args[0], int(exponent))
    return Term({((base, 1 if base.is_bracket else exponent),): 1})


def quotient(a: Term, b: Term) -> Term:
    """`floor(a / b)` for integers. Whole multiples of `b` are taken out, so `(i*n + j) // n` is `i` if `j < n`."""
    if a == 0 or b == 0:
        return ZERO
    if a.value is not None and b.value is not None:
        return as_term(a.value // b.value)
    if b.leading[1] < 0:
        return quotient(-a, -b)
    whole = _multiples(a, b)
    rest = a - whole * b
    if in_range(rest, b) == 1:
        return whole
    if is_zero(b) != 0:
        return atom(Kind.QUOTIENT, a, b)
    if rest == 0:
        return whole
    for inner in rest.atoms:  # (n // c + others) // b is (n + others*c) // (c*b)
        if inner.kind is not Kind.QUOTIENT:
            continue
        linear = rest.linear_in(inner)
        if linear and linear[0] == 1 and is_positive(b) * is_positive(inner.args[1]) == 1:
            return whole + quotient(inner.args[0] + linear[1] * inner.args[1], inner.args[1] * b)
    return whole + atom(Kind.QUOTIENT, rest, b)


def _multiples(a: Term, b: Term) -> Term:
    """A guess at the whole part of `a / b`, by long division. Any integer term would be right."""
    if b.value is not None:
        return added(Term({monomial: 1}) * (factor // b.value) for monomial, factor in a)
    divisor, divisor_factor = b.leading
    whole = ZERO
    for _ in range(MAX_DIVISION_STEPS):
        for monomial, factor in a - whole * b:
            powers = dict(monomial)
            if factor % divisor_factor == 0 and all(powers.get(each, 0) >= count for each, count in divisor):
                left = ((each, count - dict(divisor).get(each, 0)) for each, count in monomial)
                whole += Term({tuple(pair for pair in left if pair[1]): factor // divisor_factor})
                break
        else:
            break
    return whole


def floor(term: Term) -> Term:
    if term.value is not None:
        return as_term(round_down(term.value))
    whole = added(part for part in (Term({monomial: factor}) for monomial, factor in term) if part.is_integer)
    rest = term - whole
    if rest.value is not None:
        return whole + floor(rest)
    return whole + atom(Kind.FLOOR, rest)


def exp(term: Term) -> Term:
    """A product with a factor for each monomial, so that `exp(x - m) / exp(y - m)` loses its `m`."""
    return multiplied(_exp_of(Term({monomial: 1}), factor) for monomial, factor in term)


def _exp_of(argument: Term, factor: Rational) -> Term:
    """`exp(factor * argument)`. Roots are written so: `x ** 2.5` is `x * x * exp(log(x)) ** 0.5` for a positive `x`."""
    inner = argument.atom
    whole = round_down(factor)
    if whole and inner is not None and inner.kind is Kind.LOG and is_positive(inner.args[0]) == 1:
        return power(inner.args[0], whole) * _exp_of(argument, factor - whole)
    if not factor:
        return ONE
    return raised(world().intern(Kind.EXP, argument), factor)


def log(term: Term) -> Term:
    if term in (0, 1, -1):
        return ZERO
    if len(term.coefficients) > 1 or term.value is not None:
        return atom(Kind.LOG, term)
    monomial, factor = term.leading
    exponents = added(each.args[0] * count for each, count in monomial if each.kind is Kind.EXP)
    others = Term({tuple(pair for pair in monomial if pair[0].kind is not Kind.EXP): factor})
    if others == term:
        return atom(Kind.LOG, term)
    return power(others, 0) * exponents + log(others)


def odd(kind: Kind, term: Term) -> Term:
    """Apply an odd function, `sin` or `erf`, with the sign taken out."""
    if term == 0:
        return ZERO
    if term.leading[1] > 0:
        return atom(kind, term)
    return -atom(kind, -term)


def cos(term: Term) -> Term:
    if term == 0:
        return ONE
    return atom(Kind.COS, with_positive_lead(term))


def alias(term: Term) -> Term:
    """The same value, kept in one piece. A term that picks between cases would multiply with each use."""
    is_plain = len(term.coefficients) <= 1 or infinite_part(term)[0] != 0 or _is_condition(term)
    is_formula = term.is_integer and not any(each.is_bracket for each in term.atoms)
    if is_plain or is_formula:
        return term
    return atom(Kind.ALIAS, term)


def detached(term: Term) -> Term:
    """Make a term with the same value, whose derivative is 0."""
    large, finite = infinite_part(term)
    if finite.value is not None or finite.is_integer:
        return term
    return large * infinity() + atom(Kind.DETACHED, finite)


# Binders


def _closed(kind: Kind, variables: Sequence[Atom], body: Term, *args: Term, label: Label = ("", "")) -> Term:
    """Bind variables in a body. They are renamed by how deep its binders nest, so that equal sums get equal forms."""
    taken = (body.variables - set(variables)).union(*(term.variables for term in args))
    level = body.height
    names: list[Atom] = []
    for old in variables:
        while (new := variable(old.range, f"k{level}")) in taken:
            level += 1
        names.append(new)
        level += 1
    renaming = {old: new.term for old, new in zip(variables, names, strict=True) if old is not new}
    return atom(kind, substituted(body, renaming), *args, label=label, bound=tuple(names))


def pinned(over: Atom, monomial: Monomial, avoiding: Sequence[Atom] = ()) -> Term | None:
    """The one value of a variable outside which a monomial is 0, if it has a factor such as `[k + 1 == j]`."""
    zeros = [each.args[0] for each, _ in monomial if each.kind is Kind.IS_ZERO and over in each.variables]
    solutions: list[tuple[bool, Term]] = []
    for equation in _with_consequences([each for each in zeros if each.is_integer], over):
        if (linear := equation.linear_in(over)) and linear[1].variables.isdisjoint(avoiding):
            solutions.append((abs(linear[0]) != 1, quotient(-linear[1], as_term(linear[0]))))
    if not solutions:
        return None
    return min(solutions, key=lambda solution: solution[0])[1]


def _with_consequences(zeros: list[Term], over: Atom) -> list[Term]:
    """Add implied equations: from `k // n == i` and `k - n * (k // n) == j` follows `k - n * i == j`."""
    known: dict[Atom, Term] = {}
    for equation in zeros:  # which grows
        for each in equation.atoms:
            if each.kind is not Kind.QUOTIENT or each in known:
                continue
            linear = equation.linear_in(each)
            if linear and abs(linear[0]) == 1 and over in each.variables and over not in linear[1].variables:
                known[each] = -linear[0] * linear[1]
                groups = [other.by_power(each) for other in zeros if other is not equation]
                zeros += (g[1] * known[each] + g.get(None, ZERO) for g in groups if g.keys() - {None} == {1})
    return zeros


def total(over: Atom, body: Term) -> Term:
    """The sum over a variable, by monomials. That of `a * [k == j] * x[k]` over `k` is `a * [0 <= j < n] * x[j]`."""
    if over.range == 0:
        return ZERO
    if over.range == 1:
        return substituted(body, {over: ZERO})
    at_points: dict[Term, list[Term]] = {}
    factors: dict[Monomial, list[Term]] = {}
    for monomial, factor in body:
        if (point := pinned(over, monomial)) is not None:
            at_points.setdefault(point, []).append(Term({monomial: factor}))
        else:
            inside = tuple(pair for pair in monomial if over in pair[0].variables)
            outside = tuple(pair for pair in monomial if over not in pair[0].variables)
            factors.setdefault(inside, []).append(Term({outside: factor}))
    parts = [in_range(point, over.range) * substituted(added(at), {over: point}) for point, at in at_points.items()]
    for inside, outside in factors.items():
        if inside:
            parts.append(added(outside) * _closed(Kind.SUM, [over], Term({inside: 1})))
        else:
            parts.append(added(outside) * over.range)
    return added(parts)


def choice(purpose: str, variables: Sequence[Atom], body: Term, axis: int, *args: Term) -> Term:
    """One coordinate of an index. For "argmax" it is the first at which the body is largest."""
    if variables[axis].range == 1:
        return ZERO
    return _closed(Kind.CHOICE, variables, body, *args, label=(purpose, str(axis)))


def of_matrix(function: str, variables: Sequence[Atom], entry: Term, *index: Term) -> Term:
    """One element of a function of a matrix. Where the function is not defined, it is 0.

    A matrix and its transpose have the same determinant, and inverses that are transposes. So the one of the two that
    was met first stands for both.
    """
    orders = [(variables, index)]
    if function in ("determinant", "inverse"):
        orders.append((variables[::-1], index[::-1]))

    def when_met(order: tuple[Sequence[Atom], Sequence[Term]]) -> int:
        plain = {over: variable(over.range, f"axis{axis}").term for axis, over in enumerate(order[0])}
        return world().intern(Kind.ALIAS, substituted(entry, plain)).serial

    variables, index = min(orders, key=when_met)
    return _closed(Kind.MATRIX, variables, entry, *index, label=(function, ""))


# Rewriting

_FUNCTIONS: dict[Kind, Callable[..., Term]] = {
    Kind.IS_ZERO: is_zero,
    Kind.IS_POSITIVE: is_positive,
    Kind.QUOTIENT: quotient,
    Kind.FLOOR: floor,
    Kind.GROUP: lambda term: term,
    Kind.ALIAS: alias,
    Kind.DETACHED: detached,
    Kind.LOG: log,
    Kind.SIN: lambda term: odd(Kind.SIN, term),
    Kind.ERF: lambda term: odd(Kind.ERF, term),
    Kind.COS: cos,
}


class _Rewriter:
    """Makes a term again from its leaves, with terms in place of some variables."""

    def __init__(self, mapping: Mapping[Atom, Term], *, everywhere: bool):
        self.mapping = mapping
        self.everywhere = everywhere
        self.done: dict[tuple[Atom, Rational], Term] = {}

    def reaches(self, variables: frozenset[Atom]) -> bool:
        return self.everywhere or not variables.isdisjoint(self.mapping)

    def __call__(self, term: Term) -> Term:
        if not self.reaches(term.variables):
            return term
        world().check_time()
        return added(self.monomial(monomial, factor) for monomial, factor in term)

    def monomial(self, monomial: Monomial, factor: Rational) -> Term:
        kept: list[tuple[Atom, Rational]] = []
        changed: list[Term] = []
        for pair in sorted(monomial, key=lambda pair: not pair[0].is_bracket):  # a bracket may save the other work
            if pair not in self.done:
                if self.reaches(pair[0].variables):
                    self.done[pair] = self.factor(*pair)
                else:
                    self.done[pair] = Term({(pair,): 1})
            if self.done[pair] == 0:
                return ZERO
            if self.done[pair].coefficients == {(pair,): 1}:
                kept.append(pair)
            else:
                changed.append(self.done[pair])
        return multiplied([Term({tuple(sorted(kept)): factor}), *changed])

    def factor(self, base: Atom, exponent: Rational) -> Term:
        if base.kind is Kind.EXP:
            return exp(self(base.args[0]) * exponent)
        if base.kind is Kind.PI:
            return raised(base, exponent)
        if (base, 1) not in self.done:
            self.done[base, 1] = self.atom(base)
        value = self.done[base, 1]
        if base.kind is Kind.COS and exponent >= 2:
            if exponent > 2:
                return self.factor(base, exponent - 2) * self.cos_squared(base)
            return self.cos_squared(base)
        return power(value, int(exponent))

    def cos_squared(self, base: Atom) -> Term:
        return 1 - power(odd(Kind.SIN, self(base.args[0])), 2)

    def atom(self, old: Atom) -> Term:
        if old in self.mapping:
            return self.mapping[old]
        if old in world().scope.solved and old.variables.isdisjoint(self.mapping):
            return world().scope.solved[old]
        if old.kind is Kind.INDEX:
            return old.term
        if old.bound:
            return self.binder(old)
        args = list(map(self, old.args))
        if old.kind in _FUNCTIONS:
            return _FUNCTIONS[old.kind](*args)
        return atom(old.kind, *args, label=old.label)

    def binder(self, old: Atom) -> Term:
        mapping = {each: term for each, term in self.mapping.items() if each in old.variables}
        taken = old.variables.union(*(term.variables for term in mapping.values()))
        variables = [variable(self(each.range), each.label[0]) for each in old.bound]
        if not taken.isdisjoint(variables):
            variables = [variable(each.range) for each in variables]
        mapping |= {each: new.term for each, new in zip(old.bound, variables, strict=True) if each is not new}
        body = type(self)(mapping, everywhere=self.everywhere)(old.args[0])
        if old.kind is Kind.SUM:
            return total(variables[0], body)
        if old.kind is Kind.MATRIX:
            return of_matrix(old.label[0], variables, body, *map(self, old.args[1:]))
        return choice(old.label[0], variables, body, int(old.label[1]), *map(self, old.args[1:]))


class _Attacher(_Rewriter):
    def atom(self, old: Atom) -> Term:
        if old.kind is Kind.DETACHED:
            return alias(self(old.args[0]))
        return super().atom(old)


def substituted(term: Term, mapping: Mapping[Atom, Term], *, everywhere: bool = False) -> Term:
    """Replace variables by terms, which must be in their ranges. `everywhere` simplifies the rest too."""
    return _Rewriter(mapping, everywhere=everywhere)(term)


def attached(term: Term) -> Term:
    """Put its argument in place of each detached atom, which is right once derivatives have been taken."""
    return _Attacher({}, everywhere=True)(term)


def simplified(term: Term) -> Term:
    """Rewrite a term by all that is now assumed, and tell z3 what became of the atoms that it cannot see into."""
    rewriter = _Rewriter({}, everywhere=True)
    result = rewriter(term)
    for (old, exponent), new in list(rewriter.done.items()):
        if old.bound and exponent == 1 and new != old.term:
            world().assume_equal(old.term, new)
        elif old.kind in (Kind.LOG, Kind.GROUP) and (argument := rewriter(old.args[0])) != old.args[0]:
            world().assume_equal(old.args[0], argument)
    return result


def solution(term: Term, among: Callable[[Atom], bool]) -> tuple[Atom, Term] | None:
    """`term == 0`, solved for the latest atom that allows it. An integer is only ever solved by an integer."""
    for each in sorted(filter(among, term.atoms), key=lambda each: (each.kind is not Kind.INDEX, -each.serial)):
        if not each.is_bracket and not each.is_positive and (linear := term.linear_in(each)):
            value = linear[1] * (-1 / Fraction(linear[0]))
            if value.is_integer or not each.is_integer:
                return each, value
    return None


def learn(unknown: Atom, value: Term) -> None:
    """Take an atom to equal a term, from here to the end of the scope."""
    world().assume_equal(unknown.term, value)
    solved = world().scope.solved
    solved[unknown] = value
    for earlier, term in list(solved.items()):
        if unknown in term.parts:
            solved[earlier] = _Rewriter({}, everywhere=True)(term)
