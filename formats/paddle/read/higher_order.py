"""Paddle's double- and triple-grad ops. Each is the vjp of the op one order below, so none needs a rule."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from ....dialects.core.grad_op import GradOp
from ....dialects.core.handler import current
from ....dialects.core.op import Op
from ....dialects.core.schema import Arguments, flatten
from ....dialects.core.tape import pull_back, zeros_like
from ....dialects.core.tensor import Tensor
from ....dialects.errors import need
from ....lowering.transforms.autodiff import HigherOrderTape
from ..records import Record
from .argument_forms import adapt
from .binding import attributes_of, operand_values, schemas
from .values import Value, Values

# For each double-grad op: its operands, and those whose gradients it returns. `g` is the cotangent that the grad op
# took, `dx` the gradient that it gave for `x`, and `ddx` the cotangent of that.
_OF_X = ("x g ddx", "x g")
_OF_OUT = ("out g ddx", "out g")
_LINEAR = ("x ddx", "g")
_PRODUCT = ("x y g ddx ddy", "x y g")
_CONVOLUTION = ("input filter g ddinput ddfilter", "input filter g")
_DOUBLE = {
    **dict.fromkeys(["sin", "cos", "log", "square", "pow", "elu", "celu", "softplus"], _OF_X),
    **dict.fromkeys(["tanh", "sigmoid"], _OF_OUT),
    **dict.fromkeys(["abs", "leaky_relu"], _LINEAR),
    **dict.fromkeys(["sqrt", "rsqrt"], ("out dx ddx", "out g")),
    **dict.fromkeys(["add", "subtract"], ("y g ddx ddy", "g")),
    **dict.fromkeys(["multiply", "matmul"], _PRODUCT),
    **dict.fromkeys(["conv2d", "conv3d"], _CONVOLUTION),
    "relu": ("out ddx", "g"),
    "divide": ("y out g dx ddx ddy", "y out g"),
    "clip": ("x ddx min max", "g"),
    "pool2d": ("x ddx kernel_size", "g"),
    "pad": ("ddx pad_value", "g"),
    "pad3d": ("ddx paddings", "g"),
    "batch_norm": ("x scale mean variance _ _ g ddx ddscale ddbias", "x scale g"),
    "instance_norm": ("x scale _ _ g ddx ddscale ddbias", "x scale g"),
}
# A triple-grad op takes these operands of the double-grad op, and then a cotangent for each of its results.
_TRIPLE = {name: _DOUBLE[name][0] for name in ("sin", "cos", "pow", "tanh", "sigmoid", "multiply", "matmul")}
_TRIPLE["add"] = "ddx ddy"
HIGHER_ORDER = {
    **{f"{name}_double_grad": (name, 2) for name in _DOUBLE},
    **{f"{name}_triple_grad": (name, 3) for name in _TRIPLE},
    "conv2d_grad_grad": ("conv2d", 2),
}
Gradients: TypeAlias = Sequence[Tensor | None]


def derived(record: Record, values: Values) -> list[Value]:
    name, order = HIGHER_ORDER[record.base_name]
    op = schemas()[f"{name}_grad"]
    assert isinstance(op, GradOp)
    names = (_DOUBLE[name][0] if order == 2 else _TRIPLE[name]).split()
    operands = {key: id for key, id in zip(names, record.operands, strict=False) if key != "_"}
    args = attributes_of(record) | operand_values(op, operands, values)
    adapt(op, args)

    def second_order(args: Arguments) -> Gradients:
        args = _completed(op, args)
        floating = op.floating(op.primals(op.bind(**_own(op, args))))
        cotangents = [args.get(f"dd{operand}") for operand in floating]
        return _vjp(lambda args: op(**_own(op, args)), args, _DOUBLE[name][1].split(), cotangents)

    if order == 2:
        return list(second_order(args))
    cotangents = [None if id is None else values.tensor(id) for id in record.operands[len(names) :]]
    return list(_vjp(second_order, args, names, cotangents))


def _vjp(function: Callable[[Arguments], Gradients], args: Arguments, wrt: list[str], given: Gradients) -> Gradients:
    """The gradient of each of `wrt` that is present."""
    primals = {name: current().alias(args[name]) for name in wrt if args.get(name) is not None}
    with HigherOrderTape(current()) as tape:
        results = function(args | primals)
    seeds = [(y, g) for y, g in zip(results, given, strict=True) if y is not None and g is not None]
    gradients = dict(zip(primals, pull_back(tape.steps, seeds, list(primals.values())), strict=True))
    return [gradients.get(name) for name in wrt]


def _own(op: GradOp | Op[object], args: Arguments) -> Arguments:
    return {name: value for name, value in args.items() if name in op.names}


def _completed(op: GradOp, args: Arguments) -> Arguments:
    """With all that our grad op takes. Paddle leaves out what the result does not depend on, so zeros will do."""
    args = dict(args)
    forward = op.forward
    assert isinstance(forward, Op)
    for name in op.operands:
        if forward.names[name].is_tensor and args.get(name) is None:
            is_optional = forward.names[name].optional
            alike = [f"dd{name}", f"d{name}"]
            if not is_optional:
                alike += ["out", "g", "ddx", "ddy"]
            model = next((args[key] for key in alike if args.get(key) is not None), None)
            need(model is not None or is_optional, f"nothing shows the type of {name}")
            args[name] = None if model is None else zeros_like(model)
    if "out" not in args and ("out" in op.names or "g" not in args):
        out = forward(**_own(forward, args))
        args["out"] = flatten([out])[0]
    if "g" not in args:
        args["g"] = zeros_like(args["out"])
        if "dx" in args:  # an elementwise op, whose `dx` is `g` times its slope
            args["g"] = args["dx"] / op(**_own(op, args | {"g": args["g"] + 1}))[0]
    return args
