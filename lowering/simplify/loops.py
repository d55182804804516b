"""Tidies branches and loops in place: equal loops merge, and what is unchanged or unused leaves them.

The gradient of a loop runs that loop again, saving all that might be of use. These steps bring it back to one forward
loop, which saves only what the backward one reads.
"""

from collections.abc import Hashable, Iterable, Sequence
from typing import cast

from xdsl.ir import Block, Operation, OpResult, SSAValue
from xdsl.pattern_rewriter import PatternRewriterListener
from xdsl.traits import is_side_effect_free

from ...dialects.core.control import ControlOp
from ...dialects.core.traits import Random
from ...dialects.ir.bodies import ConditionOp
from ...dialects.ir.emitter import remove_dead_code
from ...dialects.ir.operation import PdOperation
from ...dialects.pd.control import IF


def tidy(block: Block, listener: PatternRewriterListener | None = None) -> bool:
    """Tidy the branches and loops of a block until nothing changes. Tell whether anything did."""
    changed = False
    while _tidy_once(block, listener):
        remove_dead_code(block, listener)
        changed = True
    return changed


def _tidy_once(block: Block, listener: PatternRewriterListener | None) -> bool:
    controls = [_Control(op) for op in block.ops if isinstance(op, PdOperation) and isinstance(op.SCHEMA, ControlOp)]
    changed = False
    for place, control in enumerate(controls):
        changed |= any(control.replaces(earlier) or earlier.replaces(control) for earlier in controls[:place])
    if changed:
        _reuse_equal_values(block)
        return True
    for control in reversed(controls):
        for body in control.blocks:
            changed |= tidy(body, listener)
        changed |= control.prune(listener)
    return changed


def _reuse_equal_values(block: Block) -> None:
    """Merge equal operations. Once one layer's two loops have merged, what leads to the next layer's two is equal."""
    first: dict[object, Operation] = {}
    for op in block.ops:
        if isinstance(op, PdOperation) and not op.regions and not op.SCHEMA.has(Random):
            key = _computation(op, op.operands), tuple(op.result_types)
            if (earlier := first.setdefault(key, op)) is not op:
                for old, new in zip(op.results, earlier.results, strict=True):
                    old.replace_all_uses_with(new)


def _computation(op: PdOperation, operands: Iterable[Hashable]) -> Hashable:
    """Make a key that equal operations share, their bodies aside. By their text, 0.0 and -0.0 differ."""
    return op.name, tuple(operands), repr(sorted(op.properties.items()))


def _ending(block: Block) -> Operation:
    return cast(Operation, block.last_op)


class _Control:
    """A view of an operation with bodies. Its bodies' arguments stand for `operands`, in order."""

    def __init__(self, op: PdOperation):
        self.op = op
        self.given = op.arguments()
        self.carried = self.given.get("carried", [])
        self.xs = self.given.get("xs", [])
        self.captured = self.given.get("captured", [])
        self.operands: list[SSAValue] = [*self.carried, *self.xs, *self.captured]
        self.blocks = [region.block for region in op.regions]
        self.test = next((block for block in self.blocks if isinstance(block.last_op, ConditionOp)), None)
        self.bodies = [block for block in self.blocks if block is not self.test]

    def replaces(self, other: "_Control") -> bool:
        """Take the place of a loop whose every result this one has too. Tells whether it did."""
        is_same_loop = other.op.SCHEMA is self.op.SCHEMA and self.op.SCHEMA is not IF
        is_alike = is_same_loop and other.given.get("reverse") == self.given.get("reverse")
        same_start = other.carried == self.carried[: len(other.carried)] and other.xs[:1] == self.xs[:1]
        in_use = all(any(result.first_use for result in each.op.results) for each in (self, other))
        if not (is_alike and same_start and in_use and is_side_effect_free(other.op)):
            return False
        numbers: dict[object, int] = {}
        mine, theirs = ([control._numbered(block, numbers) for block in control.blocks] for control in (self, other))
        count = len(other.carried)
        ys = {number: place for place, number in enumerate(mine[-1]) if place >= len(self.carried)}
        same_trips = mine[:-1] == theirs[:-1] and mine[-1][:count] == theirs[-1][:count]
        if not (same_trips and ys.keys() >= set(theirs[-1][count:]) and _bring_before(self.op, other.op)):
            return False
        places = [*range(count), *(ys[number] for number in theirs[-1][count:])]
        for old, place in zip(other.op.results, places, strict=True):
            old.replace_all_uses_with(self.op.results[place])
        return True

    def _numbered(self, block: Block, numbers: dict[object, int]) -> list[int]:
        """Value numbering of a body's results: those with one number are equal, if the carried values are."""
        keys: list[object] = [("carried", place) for place in range(len(self.carried))]
        keys += [*(("row", x) for x in self.xs), *self.captured]
        return _value_numbers(block, [numbers.setdefault(key, len(numbers)) for key in keys], numbers)

    def prune(self, listener: PatternRewriterListener | None) -> bool:
        """Drop unused results and operands. A carried value that no trip changes is captured instead."""
        count = len(self.carried)
        results = self.op.results
        body = self.bodies[0]
        ending = _ending(self.bodies[0])
        fixed = [place for place in range(count) if ending.operands[place] is body.args[place]]
        for place in fixed:
            results[place].replace_all_uses_with(self.carried[place])
        if self.xs:  # stacking the rows of a tensor gives that tensor, and one stack serves for equal values
            stacks: dict[SSAValue, SSAValue] = dict(zip(body.args[count:], self.xs, strict=False))
            for result, y in list(zip(results, ending.operands, strict=True))[count:]:
                result.replace_all_uses_with(stacks.setdefault(y, result))
        live = {place for place, result in enumerate(results) if result.first_use}
        changing = set(range(count)) - set(fixed)
        while needed := (self._used_arguments(live) & changing) - live:
            live |= needed
        used = self._used_arguments(live)
        all_rows = range(count, count + len(self.xs))
        rows = [place for place in all_rows if place in used] or list(all_rows[:1])  # one must count the trips
        captured = [place for place in (*range(all_rows.stop, len(self.operands)), *fixed) if place in used]
        carried = [place for place in range(count) if place in live]
        if len(live) == len(results) and [*carried, *rows, *captured] == list(range(len(self.operands))):
            return False
        self._rebuild({"carried": carried, "xs": rows, "captured": captured}, sorted(live), listener)
        return True

    def _used_arguments(self, results: Iterable[int]) -> set[int]:
        """Find the positions of the arguments that these results, the test and any side effect need."""
        used: set[int] = set()
        for block in self.blocks:
            ending = _ending(block).operands
            if block is self.test:
                needed = set(ending)
            else:
                needed = {ending[place] for place in results}
            for op in list(reversed(block.ops))[1:]:
                if not needed.isdisjoint(op.results) or not is_side_effect_free(op):
                    needed.update(value for inner in op.walk() for value in inner.operands)
            used.update(argument.index for argument in block.args if argument in needed)
        return used

    def _rebuild(self, groups: dict[str, list[int]], kept: list[int], listener: PatternRewriterListener | None) -> None:
        for block in self.bodies:
            _ending(block).operands = [_ending(block).operands[place] for place in kept]
        for block in self.blocks:
            remove_dead_code(block, listener)
            before = block.args
            for place in (place for group in groups.values() for place in group):
                before[place].replace_all_uses_with(block.insert_arg(before[place].type, len(block.args)))
            for argument in before:
                block.erase_arg(argument)
        given = self.given | {name: [self.operands[place] for place in group] for name, group in groups.items()}
        for region in list(self.op.regions):
            self.op.detach_region(region)
        types = [self.op.results[place].type for place in kept]
        new = type(self.op).from_arguments(given, types, self.op.attributes, self.op.location)
        parent = cast(Block, self.op.parent)
        parent.insert_op_before(new, self.op)
        for place, result in zip(kept, new.results, strict=True):
            self.op.results[place].replace_all_uses_with(result)
        if listener:
            listener.handle_operation_removal(self.op)
        parent.erase_op(self.op)


def _value_numbers(block: Block, arguments: Sequence[int], numbers: dict[object, int]) -> list[int]:
    known: dict[SSAValue, int] = dict(zip(block.args, arguments, strict=True))
    for op in block.ops:
        operands = tuple(known[value] for value in op.operands)
        key: object = op
        if isinstance(op, PdOperation):
            inner = (_value_numbers(r.block, range(len(r.block.args)), numbers) for r in op.regions)
            key = (_computation(op, operands), *map(tuple, inner))
        for result in op.results:
            known[result] = numbers.setdefault((key, result.index), len(numbers))
    return [known[value] for value in _ending(block).operands]


def _bring_before(op: Operation, other: Operation) -> bool:
    """Move `op`, with what it needs, to just before `other`, unless it needs that. Tells whether it now comes first."""
    between: list[Operation] = []
    earlier: Operation | None = op
    while earlier is not other:
        if earlier is None:
            return True
        between.append(earlier)
        earlier = earlier.prev_op
    needed = {op}
    moving = list[Operation]()
    for each in between:
        if each in needed:
            moving.insert(0, each)
            needed.update(value.op for inner in each.walk() for value in inner.operands if isinstance(value, OpResult))
    if other in needed or not all(map(is_side_effect_free, moving)):
        return False
    block = cast(Block, other.parent)
    block.insert_ops_before([block.detach_op(each) for each in moving], other)
    return True
