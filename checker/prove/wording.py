"""Terms and conditions as a user would write them."""

from collections.abc import Collection, Iterator, Sequence

from ...dialects.errors import printable
from .trusted.algebra import with_positive_lead
from .trusted.terms import Atom, Kind, Monomial, Rational, Term
from .trusted.values import Need

MAX_FORMULA_LENGTH = 160  # characters of a formula, beyond which words say it better
NEVER = "nothing is claimed"
LETTERS = "ijklmnpqrstuvw"


class TooLong(Exception):
    pass


def elements_in(term: Term) -> list[Atom]:
    """List the elements of inputs that a term reads at any depth, inside sums too."""
    found: dict[Atom, None] = {}
    pending = list(term.atoms)
    while pending:
        if (atom := pending.pop()) not in found:
            found[atom] = None
            pending += (inner for argument in atom.args for inner in argument.atoms)
    return sorted(atom for atom in found if atom.kind is Kind.ELEMENT)


def _inputs_in(*terms: Term) -> list[str]:
    return sorted({element.label[0] for term in terms for element in elements_in(term)})


class _Writer:
    """Writes formulas. An input that is read at one place, each index standing for all, goes without its indices."""

    def __init__(self, *terms: Term):
        self.letters: dict[Atom, str] = {}
        elements = {element for term in terms for element in elements_in(term)}
        has_sums = any(term.height for term in terms)
        if len(elements) == 1 and not has_sums and _reads_all(*elements):
            self.bare = elements
        else:
            self.bare = set[Atom]()

    def term(self, term: Term) -> str:
        ordered = sorted(term, key=lambda item: (item[1] < 0, not item[0], item[0]))
        text = " + ".join(self.monomial(*item) for item in ordered).replace("+ -", "- ") or "0"
        if len(text) > MAX_FORMULA_LENGTH:
            raise TooLong
        return text

    def monomial(self, monomial: Monomial, factor: Rational) -> str:
        if factor.denominator == 1:
            size = str(abs(factor))
        else:
            size = f"{float(abs(factor)):.9g}"
        above = [self.power(atom, power) for atom, power in monomial if power >= 0]
        below = [self.power(atom, -power) for atom, power in monomial if power < 0]
        if size != "1" or not above:
            above.insert(0, size)
        text = "/".join(["*".join(above), *below])
        if factor < 0:
            return f"-{text}"
        return text

    def power(self, atom: Atom, power: Rational) -> str:
        if power == 0:
            return f"[{self.atom(atom)} != 0]"
        inner = atom.args[0].atom if atom.kind is Kind.EXP else None
        if inner and inner.kind is Kind.LOG:
            base = f"({self.term(inner.args[0])})"
        else:
            base = self.atom(atom)
        if power == 1:
            return base
        return f"{base}**{float(power):g}"

    def atom(self, atom: Atom) -> str:
        match atom.kind:
            case Kind.SIZE:
                return printable(atom.label[0])
            case Kind.INDEX:
                return self.letters.setdefault(atom, LETTERS[len(self.letters) % len(LETTERS)])
            case Kind.ELEMENT if atom in self.bare or not atom.args:
                return printable(atom.label[0])
            case Kind.ELEMENT:
                return f"{printable(atom.label[0])}[{', '.join(map(self.term, atom.args))}]"
            case Kind.IS_ZERO | Kind.IS_POSITIVE:
                return f"[{self.condition(atom.term)}]"
            case Kind.QUOTIENT:
                return f"({self.term(atom.args[0])}) // ({self.term(atom.args[1])})"
            case Kind.GROUP | Kind.ALIAS:
                return f"({self.term(atom.args[0])})"
            case Kind.SUM | Kind.CHOICE:
                over = ", ".join(map(self.atom, atom.bound))
                return f"{atom.label[0] or 'sum'}({self.term(atom.args[0])} for {over})"
            case Kind.POLYGAMMA if atom.args[1] == 0:
                return f"lgamma({self.term(atom.args[0])})"
            case Kind.POLYGAMMA:
                return f"polygamma({self.term(atom.args[0])}, {self.term(atom.args[1] - 1)})"
            case Kind.BESSEL:
                return f"i{self.term(atom.args[1])}({self.term(atom.args[0])})"
            case Kind.MATRIX:
                raise TooLong
        if not atom.args:
            return atom.kind.name.lower()
        return f"{atom.kind.name.lower()}({', '.join(map(self.term, atom.args))})"

    def relation(self, difference: Term, sign: str) -> str:
        """Write `difference sign 0`, with the negative monomials moved to the right."""
        left = Term({monomial: factor for monomial, factor in difference if factor > 0})
        return f"{self.term(left)} {sign} {self.term(left - difference)}"

    def condition(self, condition: Term) -> str:
        for bracket, holds in ((condition.atom, True), ((1 - condition).atom, False)):
            if bracket is not None and bracket.kind is Kind.IS_ZERO:
                return self.relation(bracket.args[0], "==" if holds else "!=")
            if bracket is not None and bracket.kind is Kind.IS_POSITIVE:
                difference = bracket.args[0]
                if holds and difference.is_integer and difference.coefficients.get((), 0) > 0:
                    return self.relation(difference - 1, ">=")
                if holds:
                    return self.relation(difference, ">")
                return self.relation(-difference, ">=")
        return f"{self.term(condition)} == 1"


def _reads_all(element: Atom) -> bool:
    """An index of 0 is not always that of an axis of size 1, but then the wording only claims less."""
    variables = [index.atom for index in element.args if index != 0]
    return len(set(variables)) == len(variables) and all(each and each.kind is Kind.INDEX for each in variables)


def _condition_text(need: Need) -> str:
    """Word a condition, such as `x1 != 0 (pd.divide)`. It is for all indices."""
    guards = need.guards
    source = " and ".join(map(printable, _inputs_in(need.claim, *guards))) or "the sizes"
    if need.says and need.claim != 0:
        return f"what {need.op} gets from {source} {need.says}"
    try:
        if need.claim == 0:
            writer = _Writer(*guards)
            if guards:
                text = f"not ({' and '.join(map(writer.condition, guards))})"
            else:
                text = NEVER
        else:
            writer = _Writer(need.claim, *guards)
            text = writer.condition(need.claim)
            if guards:
                text += f" wherever {' and '.join(map(writer.condition, guards))}"
        if len(text) <= MAX_FORMULA_LENGTH and "9223372036854775808" not in text:
            return f"{text} ({need.op})"
    except TooLong:
        pass
    if all(argument.is_integer for atom in need.claim.atoms for argument in atom.args):
        return f"the indices and counts that {need.op} gets from {source} are in its range"
    return f"what {need.op} gets from {source} is in its domain"


class Conditions:
    """The texts of a proof's conditions. One that arises in only some cases of the sizes says in which."""

    def __init__(self) -> None:
        self.cases: dict[tuple[str, str], list[list[str]]] = {}  # by the op and the text

    def add(self, need: Need, case: Sequence[Term]) -> None:
        self.cases.setdefault((need.op, _condition_text(need)), []).append(
            [_case_text(test) for test in case if test != 1]
        )

    def __iter__(self) -> Iterator[str]:
        for (op, text), cases in self.cases.items():
            if text.startswith(NEVER):
                yield from (f"{text} when {' and '.join(case)}" for case in cases)
                continue
            others = [
                case for (other, _), each in self.cases.items() if other == op for case in each if case not in cases
            ]
            telling: list[str] = []
            for test in cases[0]:
                if all(test in case for case in cases) and not all(test in case for case in others):
                    telling.append(test)
                    others = [case for case in others if test in case]
            if telling:
                yield f"{text} when {' and '.join(telling)}"
            else:
                yield text


def _case_text(condition: Term) -> str:
    try:
        return _Writer(condition).condition(condition)
    except TooLong:
        return "the sizes are as in one of the cases"


def kink_text(need: Need, moving: Collection[str]) -> str | None:
    """Word a kink, such as `x0 == 0 (pd.relu)`. None for a comparison of what is not differentiated by."""
    if set(_inputs_in(need.claim)).isdisjoint(moving):
        return None
    difference = with_positive_lead(need.claim)
    try:
        if not any(atom.kind is Kind.CHOICE for atom in difference.parts):
            return f"{_Writer(difference).relation(difference, '==')} ({need.op})"
    except TooLong:
        pass
    return f"ties and thresholds within {need.op}"
