"""Gradient programs with one small fault each, made by changing a line of their text."""

import re
import time
from itertools import count

import numpy as np
from case import cotangents, floating, run

import xdsl_paddle as pdx
from xdsl_paddle.checker.prove.trusted import claims
from xdsl_paddle.checker.prove.trusted.programs import DecodedFunction
from xdsl_paddle.checker.prove.trusted.terms import Undecided
from xdsl_paddle.dialects.ir.signature import main_function

KINDRED = [
    ["add", "subtract", "multiply", "divide", "maximum"],
    ["exp", "expm1", "log", "log1p", "sqrt", "sin", "cos", "tanh", "erf", "abs", "floor"],
    ["less_than", "less_equal", "equal"],
    ["sum", "max"],
]
VALUE = r"%[\w.]+"


def _other_op(line, earlier, rng):
    name = re.search(r"pd\.(\w+)", line)[1]
    group = next((group for group in KINDRED if name in group), [name])
    return line.replace(f"pd.{name}", f"pd.{rng.choice(group)}")


def _other_operand(line, earlier, rng):
    old = rng.choice(re.findall(VALUE, line.partition(" = ")[2] or line) or ["%none"])
    alike = [name for name, type in earlier.items() if type == earlier.get(old)]
    return re.sub(rf"{re.escape(old)}\b", rng.choice(alike or [old]), line, count=1)


def _swapped_operands(line, earlier, rng):
    return re.sub(rf"({VALUE}), ({VALUE})(?!, %)", r"\2, \1", line, count=1)


def _other_number(line, earlier, rng):
    found = list(re.finditer(r"(?<=[ \[])-?\d+(\.\d+)?(e-?\d+)?(?=[,\] ])", line.rpartition(" : ")[0] + " "))
    if not found:
        return line
    match = found[rng.integers(len(found))]
    number = float(match[0]) if match[1] else int(match[0])
    new = [number + 1, number - 1, -number, number * 1.001 if match[1] else 0][rng.integers(4)]
    return line[: match.start()] + str(new) + line[match.end() :]


def _other_option(line, earlier, rng):
    return line.replace("= true", "= false", 1).replace('reduce = "add"', 'reduce = "assign"')


MUTATIONS = [_other_op, _other_operand, _other_operand, _swapped_operands, _other_number, _other_option]


def mutated(text, rng):
    lines = text.split("\n")
    places = [place for place, line in enumerate(lines) if re.match(rf"\s*({VALUE} = pd\.|func\.return)", line)]
    place = rng.choice(places)
    before = "\n".join(lines[:place])
    earlier = dict(re.findall(rf"({VALUE}): (tensor<\w*[^>]*>)", before))
    earlier |= re.findall(rf"({VALUE}) = .* : (tensor<[^>]*>)$", before, re.MULTILINE)
    mutation = MUTATIONS[rng.integers(len(MUTATIONS))] if " = " in lines[place] else _other_operand
    lines[place] = mutation(lines[place], earlier, rng)
    return "\n".join(lines)


class Subject:
    """A row of the case table, with its gradient's results at random values, which lie at no kink."""

    def __init__(self, case):
        program = case.program()
        self.forward, self.gradient = pdx.decompose(program), pdx.decompose(pdx.vjp(program))
        self.samples, rng = [], np.random.default_rng(0)
        for sizes in [case.sizes(), *case.edge_sizes()]:
            inputs = case.arrays(sizes)
            for x in floating(inputs):  # the claim is for real inputs
                x[~np.isfinite(x)] = rng.uniform(1, 2, x.shape)[~np.isfinite(x)]
            inputs += cotangents(run(program, *inputs))
            results = run(self.gradient, *inputs)
            if all(np.isfinite(x).all() for x in results):
                self.samples.append((inputs, results))

    def tells_apart(self, mutant):
        for inputs, expected in self.samples:
            try:
                pairs = list(zip(run(mutant, *inputs), expected, strict=True))
            except pdx.Error:
                return True
            if not all(a.shape == b.shape and np.allclose(a, b, 1e-7, 1e-9) for a, b in pairs):
                return True
        return False

    def wrong_mutant(self, rng, tries=30):
        text = str(self.gradient)
        for _ in range(tries):
            try:
                if (changed := mutated(text, rng)) != text and self.tells_apart(mutant := pdx.parse(changed)):
                    return mutant
            except pdx.Error:  # it is no program
                pass
        return None

    def is_proved(self, gradient, seconds):
        """With no search for a counterexample, which could hide a false proof."""
        try:
            functions = [DecodedFunction(main_function(program.module)) for program in (self.forward, gradient)]
            claims.prove_gradient(*functions, claims.Listener(), time.monotonic() + seconds)
        except Undecided:
            return False
        return True


def wrong_mutants(cases, seed):
    """Without end: (row, its subject, a mutant)."""
    subjects = {}
    for number in count():
        rng = np.random.default_rng([seed, number])
        place = int(rng.integers(len(cases)))
        if place not in subjects:
            subjects[place] = Subject(cases[place])
        if (mutant := subjects[place].wrong_mutant(rng)) is not None:
            yield cases[place], subjects[place], mutant
