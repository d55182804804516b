"""`specialize`."""

from ..dialects.core.user_code import entry_point
from ..dialects.errors import need
from ..dialects.ir.signature import main_function
from ..lowering.decompose.decompose import decompose
from ..lowering.decompose.target import Target
from ..lowering.transforms import specialize as specializing
from ..lowering.transforms.specialize import DimBounds
from .program import Program


@entry_point
def specialize(program: Program, sizes: DimBounds) -> Program:
    """The program for fixed or bounded dims: `{"batch": 4, "length": (1, 512)}`. A `?` of `x` is named `x.0`, `x.1`...

    Arithmetic on fixed sizes is folded away. Proofs use the bounds, which include both ends, and calls check them.
    """
    need(isinstance(program, Program), f"specialize takes a Program, not {type(program).__name__}")
    module = specializing.specialize(main_function(program.module), sizes)
    signature = program.signature
    if signature.lacks or signature.dtypes:  # folds may have left the target that it was decomposed for
        decompose(module, Target.recorded(signature))
    return program.derive(module)
