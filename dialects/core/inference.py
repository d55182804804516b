"""The types of a call's results, from its op's body. Equal layers ask the same question, so answers are kept."""

from ..shapes.facts import Facts
from .handler import Expansion, Handler
from .schema import Call
from .traits import HasBodies


def expand_for_types(call: Call, facts: Facts) -> Expansion:
    """What the op's function returns where tensors have no values. Only the types of that may be used."""
    can_keep = not (call.op.primitive or call.op.has(HasBodies)) and all(x.elements is None for x in call.tensors())
    progress = facts.progress
    key = can_keep and (call.op, repr(call.args), progress)  # a tensor's text is its type
    if key in facts.inferred:
        return facts.inferred[key]
    with Handler(facts):
        results = call.op.expand(call)
    if key and facts.progress == progress:  # otherwise asking again would add to the facts too
        facts.inferred[key] = results
    return results
