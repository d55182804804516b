"""The types of a call's results, from its op's body. Equal layers ask the same question, so answers are kept."""

from ..shapes.facts import Facts
from .handler import Expansion, Handler
from .schema import Call
from .traits import HasBodies


def expand_for_types(call: Call, facts: Facts) -> Expansion:
    """What the op's function returns where tensors have no values. Only the types of that may be used."""
    if call.op.primitive or call.op.has(HasBodies) or any(x.elements is not None for x in call.tensors()):
        return _expand(call, facts)
    # A tensor's text is its type. A call that adds to the facts is not kept, since it must add to them again.
    key = call.op, repr(call.args), facts.progress
    if key in facts.inferred:
        return facts.inferred[key]
    results = _expand(call, facts)
    if key[-1] == facts.progress:
        facts.inferred[key] = results
    return results


def _expand(call: Call, facts: Facts) -> Expansion:
    with Handler(facts):
        return call.op.expand(call)
