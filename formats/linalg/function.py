"""The conversion of a function, with its signature."""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import cast

from xdsl.builder import ImplicitBuilder
from xdsl.dialects import cf
from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, StringAttr, TensorType
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Attribute, Block, Operation, Region
from xdsl.traits import IsTerminator
from xdsl.transforms.dead_code_elimination import LiveSet

from ...dialects import pd
from ...dialects.core.dtypes import read_type
from ...dialects.ir.analysis import Analysis
from ...dialects.ir.attributes import encode
from ...dialects.ir.replay import replay
from ...lowering.decompose.decompose import decompose, is_legal
from ...lowering.decompose.target import PRIMITIVE, Target
from ..export.convolutions import FORMS, GRADIENTS
from ..export.seeds import with_seed_input
from . import control, convolution, elementwise, indexing, movement, reductions  # noqa: F401  # each registers its conversions
from .checks import check_arguments, check_pending
from .converter import Converter
from .scalars import UINT8, element_type
from .state import CONVERSIONS
from .tensors import with_type

LINALG = Target([*CONVERSIONS, pd.seed_of_call])


class _Liveness(LiveSet):
    """xDSL gives linalg ops no effects, and so would keep them all. Of what we emit, only assertions have any."""

    def propagate_op_liveness(self, op: Operation) -> None:
        is_needed = op.has_trait(IsTerminator) or any(isinstance(inner, cf.AssertOp) for inner in op.walk())
        if is_needed or any(self.is_live(use.operation) for each in op.results for use in each.uses):
            self.set_live(op)
            for region in op.regions:
                self.propagate_region_liveness(region)

    def remove_dead(self, region: Region) -> None:
        self.propagate_region_liveness(region)  # one pass is enough, since every use follows its definition
        self.delete_dead(region, None)


def _signless(kind: Attribute) -> TensorType[Attribute]:
    return TensorType(element_type(read_type(kind)[1]), cast(TensorType[Attribute], kind).get_shape())


def _with_plain_convolutions(func: FuncOp) -> FuncOp:
    if is_legal(func, PRIMITIVE):
        return func
    rules = [rule for rule in (*FORMS.values(), *GRADIENTS.values()) if LINALG.allows(rule.op)]
    plain = func.clone()
    decompose(plain, Target(LINALG.ops, rules=rules))
    return plain


def converted(func: FuncOp) -> FuncOp:
    """A new function. `func` holds only ops of `LINALG`, and is left as it is."""
    func = with_seed_input(_with_plain_convolutions(func))
    analysis = Analysis(func)  # so that the first op is converted knowing what the last one implies
    analysis.facts.left_to_run_time.clear()  # the conversion comes upon those again
    requirements = [str(requirement) for requirement in analysis.facts.requirements]
    arguments = analysis.signature.arguments
    kinds = func.function_type
    inputs, outputs = (list(map(_signless, side)) for side in (kinds.inputs, kinds.outputs))
    block = Block(arg_types=inputs)
    with Converter(analysis.facts, block) as converter, ImplicitBuilder(block):
        check_arguments(replace(analysis.signature, requirements=analysis.facts.requirements), block.args)
        results = replay(func.body.block, converter.declare(arguments))
        check_pending("the program")
        ReturnOp(*(with_type(result.value, kind) for result, kind in zip(results, outputs, strict=True)))
    for new, old in zip(block.args, func.args, strict=True):
        new.name_hint = old.name_hint
    marks = func.res_attrs or [DictionaryAttr({})] * len(outputs)
    result = FuncOp(
        func.sym_name.data,
        (inputs, outputs),
        Region(block),
        func.sym_visibility,
        arg_attrs=_renamed((argument.attributes() for argument in arguments), kinds.inputs),
        res_attrs=_renamed(marks, kinds.outputs),
    )
    _Liveness().remove_dead(result.body)
    result.attributes = {key: value for key, value in func.attributes.items() if not key.startswith("pd.")}
    if requirements:
        result.attributes["paddle.requires"] = encode(requirements)
    return result


def _renamed(attributes: Iterable[DictionaryAttr], kinds: Iterable[Attribute]) -> ArrayAttr[DictionaryAttr] | None:
    """The signature stays readable, and nothing refers to the dialect any more."""
    renamed = [
        {re.sub(r"^pd\.", "paddle.", key): value for key, value in entries.data.items()}
        | ({"paddle.dtype": StringAttr("uint8")} if read_type(kind)[1] == UINT8 else {})
        for entries, kind in zip(attributes, kinds, strict=True)
    ]
    if not any(renamed):
        return None
    return ArrayAttr(map(DictionaryAttr, renamed))
