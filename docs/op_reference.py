"""Writes `ops.md` from the ops' own signatures and docstrings. A test checks that the page is up to date."""

import inspect
import textwrap
from itertools import groupby
from pathlib import Path

from xdsl_paddle.dialects.core.params import REQUIRED
from xdsl_paddle.dialects.pd import COMPLEX_FUNCTIONS, LIBRARY_OPS, OPS, PRIMITIVES
from xdsl_paddle.lowering.decompose.expansions import EXPANSIONS

PAGE = Path(__file__).with_name("ops.md")
PROVED = {line.split()[0] for line in PAGE.with_name("proved.txt").read_text().splitlines()}
INTRODUCTION = """# Op reference

<!-- Written by op_reference.py. Edit the ops' docstrings, not this page. -->

A back end implements the {primitives} [primitives](#primitives), in their core form, and can then train
every model that loads, unless it factorises matrices, takes Fourier transforms or suppresses boxes. Those need some of
the {library} [library ops](#library-ops) too. The {composites} [composites](#composites) decompose into both, and
[complex tensors](#complex-tensors) are pairs of real ones. These hold for all primitives:

- Elementwise ops broadcast as NumPy does. A `?` that is 1 at run time broadcasts too, and any size may be 0.
- Operands that are combined have one dtype, which the result has too, unless the entry says otherwise. Arithmetic
  never meets booleans, and the real functions meet only floats. Integers wrap around.
- float16 and bfloat16 are computed and accumulated in float32, and rounded once.
- Floats follow IEEE 754: NaN and infinities pass through, and nothing traps.
- A parameter of kind *size*, *sizes*, *shape* or *scalar* is an attribute when it is constant, and otherwise an
  integer operand. An *axis* is never negative, and *axes* are sorted. An op with an *axis* never meets a 0-d tensor.
- A negative index counts from the end, and an index out of range is an error.
- For a [target](targets.md) without int64, ops that would give int64 are left in a form that gives int32.
- An attribute that is left out has its default.
"""
COMPLEX = """## Complex tensors

A complex tensor is a pair of real ones from the moment that it is made, so no operation in the IR holds one, and a back
end needs nothing for them. The functions below make them and take them apart. A complex input or output is a real
tensor with a last axis for its two parts. A call takes and gives complex arrays, and the gradient of a complex input is
complex. A `jacobian`, an exported file and the command line keep the pairs. Weights are real.

{takers}
"""


def signature(op):
    def show(param):
        default = f'"{param.default}"' if isinstance(param.default, str) else param.default
        return f"{param.name}: {param.kind.name}" + ("" if default is REQUIRED else f" = {default}")

    return f"{op.name}({', '.join(map(show, op.params))}) -> {'list' if op.returns_list else ', '.join(op.results)}"


def entry(op):
    gradient = "No gradient."
    if op.differentiable:
        needs = [f"`{param.name}`" + " (its shape)" * (param.kind.name == "shape") for param in op.grad.needs]
        gradient = f"Its grad op receives {', '.join([*needs, 'the cotangent'])}."
    if op.name.removeprefix("pd.") in PROVED:
        gradient += " Its gradient is [proved](proving.md#what-is-proved)."
    if op in EXPANSIONS:
        gradient += f"\n\nFor a target without it: {inspect.cleandoc(EXPANSIONS[op].function.__doc__)}"
    return f"#### {op.name.removeprefix('pd.')}\n\n`{signature(op)}`\n\n{inspect.cleandoc(op.__doc__)}\n{gradient}\n"


def family(op):
    return op.function.__module__.rpartition(".")[2]


def complex_section():
    takers = ", ".join(f"`{name.removeprefix('pd.')}`" for name, op in sorted(OPS.items()) if op.complex_form)
    parts = [
        COMPLEX.format(takers=textwrap.fill(f"These ops take complex tensors, and others refuse them: {takers}.", 120))
    ]
    for name, function in COMPLEX_FUNCTIONS.items():
        parameters = ", ".join(inspect.signature(function).parameters)
        parts.append(f"#### {name}\n\n`{name}({parameters})`\n\n{inspect.cleandoc(function.__doc__)}\n")
    return parts


def page():
    composites = OPS.keys() - PRIMITIVES - LIBRARY_OPS
    parts = [INTRODUCTION.format(primitives=len(PRIMITIVES), library=len(LIBRARY_OPS), composites=len(composites))]
    for title, names in (("Primitives", PRIMITIVES), ("Library ops", LIBRARY_OPS), ("Composites", composites)):
        parts.append(f"## {title}\n")
        for name, members in groupby(sorted(map(OPS.get, names), key=lambda op: (family(op), op.name)), family):
            parts += [f"### {name.capitalize().replace('_', ' ')}\n", *map(entry, members)]
    return "\n".join([*parts, *complex_section()])


if __name__ == "__main__":
    PAGE.write_text(page())
