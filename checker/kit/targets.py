"""The one-op programs of a target, where no model says how its ops are used."""

from xdsl.dialects.builtin import ModuleOp

from ...dialects import pd
from ...dialects.core.dtypes import BOOL, FLOAT32, FLOATS, INT64, as_dtype
from ...dialects.ir.signature import main_function
from ...lowering.decompose.decompose import decompose
from ...lowering.decompose.target import PRIMITIVE, Target
from ...lowering.transforms.autodiff import differentiate
from .one_op import one_op_programs
from .samples import samples_of


def programs_for_op(name: str, target: Target) -> list[ModuleOp]:
    """The op's samples in each dtype that the target lists, or by default in float32, int64 and bool."""
    op = pd.OPS.get(name.removesuffix("_grad"))
    if op is None:
        return []
    if target.dtypes is None:
        dtypes = [FLOAT32, INT64, BOOL]
    else:
        dtypes = [as_dtype(each) for each in sorted(target.dtypes)]
    generous = target.changed(target.ops | PRIMITIVE.ops, rules=())  # the ops around this one do not matter
    programs: dict[str, ModuleOp] = {}
    for sample in samples_of(op):
        for dtype in filter(sample.takes, dtypes):
            if name != op.name and dtype not in FLOATS:
                continue
            func = main_function(sample.program(dtype))
            if name != op.name:
                differentiate(func)
            decompose(func, generous)
            programs |= {str(module): module for each, module in one_op_programs(func) if each == name}
    return list(programs.values())
