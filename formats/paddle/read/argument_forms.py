"""Brings the arguments of one of Paddle's ops to our schema, where the two differ."""

import numpy as np

from ....dialects import pd
from ....dialects.core.grad_op import GradOp
from ....dialects.core.schema import Arguments, Schema
from ....dialects.core.table import OpFunction, OpTable
from ....dialects.core.tensor import Tensor
from ....dialects.errors import need
from ....dialects.pd.factorizations import transposed
from ....dialects.pd.windows import padded_as_paddle_unfolds
from ..op_forms import OWN_SEED

# An adapter changes `args`, which are still as Paddle names them.
ADAPTERS = OpTable(OpFunction, extras=["args"])
_adapts = ADAPTERS.register
# Ours give their gradient to the triangle that they read, and Paddle's share it between the two.
READ_ONE_TRIANGLE = ("cholesky", "eigh", "eigvalsh")


def adapt(op: Schema, args: Arguments) -> None:
    """Change Paddle's `args`, in place, to those of our `op`."""
    if "reduce_all" not in op.names and args.pop("reduce_all", False):
        args["axis"] = ()
    if isinstance(op, GradOp) and "axis" not in op.names and args.get("axis") == -1:
        del args["axis"]  # on add_grad and its kin, -1 means NumPy's broadcasting
    if "lambda" in args:
        args["threshold"] = args.pop("lambda")
    if OWN_SEED in args:
        args["seed"] = args.pop(OWN_SEED)
    if op in ADAPTERS:
        ADAPTERS[op]({}, args=args)


@_adapts(pd.dropout)
def _fixed_seed(args: Arguments) -> None:
    need(args.pop("seed_tensor", None) is None, "dropout with its seed in a tensor is not supported")
    args["seed"] = args.get("seed", 0) if args.pop("fix_seed", False) else 0


@_adapts(pd.flash_attn)
def _attention(args: Arguments) -> None:
    need(args.pop("fixed_seed_offset", None) is None, "attention with its seed in a tensor is not supported")
    has_both = args.get("attn_mask") is not None and args.get("causal")
    need(not has_both, "attn_mask and causal do not go together, as Paddle would ignore one of them")


@_adapts(pd.fused_gemm_epilogue)
def _no_transposed_batch(args: Arguments) -> None:
    is_fine = not args.get("trans_x") or "x" not in args or args["x"].ndim == 2
    need(is_fine, "trans_x needs a matrix, since Paddle's kernel does not transpose a batch")


@_adapts(pd.fused_rotary_position_embedding)
def _tables_for_halves(args: Arguments) -> None:
    is_fine = args.get("use_neox_rotary_style", True) or args.get("sin") is not None
    need(is_fine, "as in Paddle, pairing the two halves needs sin and cos")


@_adapts(pd.random)
def _bounds(args: Arguments) -> None:
    args["low"], args["high"] = args.pop("from"), args.pop("to")


@_adapts(pd.rnn)
def _zeros_for_missing_biases(args: Arguments) -> None:
    weights = args["weight_list"]
    if len(weights) == 2 * args["num_layers"] * (1 + args["is_bidirec"]):
        args["weight_list"] = weights + [pd.full(weight.shape[:1], 0, weight.dtype) for weight in weights]


@_adapts(pd.rnn.grad)
def _one_list_of_cotangents(args: Arguments) -> None:
    need(args["is_test"] or not args["dropout_prob"], "its dropout masks are not saved; use vjp on the forward op")
    args["g"] = [args["g"], *args.pop("state_grad")]


def symmetric_part(x: Tensor) -> Tensor:
    return (x + transposed(x)) * 0.5


@_adapts(*(pd.OPS[f"pd.{name}"] for name in READ_ONE_TRIANGLE))
def _symmetric_gradient(args: Arguments) -> None:
    value = pd.share_data(args["x"])
    args["x"] = value + symmetric_part(args["x"] - value)


@_adapts(pd.cholesky.grad)
def _matrix_from_factor(args: Arguments) -> None:
    args["x"] = pd.matmul(args["out"], args["out"], args["upper"], not args["upper"])


@_adapts(pd.eigh.grad)
def _matrix_from_spectrum(args: Arguments) -> None:
    args["x"] = (args["vectors"] * args["values"][..., None, :]) @ transposed(args["vectors"])


@_adapts(pd.crop.grad)
def _shape_from_cotangent(args: Arguments) -> None:
    args["shape"] = args["g"].shape


@_adapts(pd.adam, pd.adamw)
def _coefficients_in_float32(args: Arguments) -> None:
    """Paddle passes them as float32 tensors."""
    del args["lazy_mode"], args["min_row_size_to_use_multithread"]  # for sparse gradients
    for name in ("beta1", "beta2", "epsilon"):
        if isinstance(args.get(name), float):
            args[name] = float(np.float32(args[name]))


@_adapts(pd.unfold)
def _paddles_padding(args: Arguments) -> None:
    args["x"] = padded_as_paddle_unfolds(**args)


@_adapts(pd.set_value.grad)
def _needs_its_slice(args: Arguments) -> None:
    need("starts" in args, "Paddle saves it without its slice, so it is wrong; use vjp on the forward program")


@_adapts(pd.bilinear.grad)
def _any_bias(args: Arguments) -> None:
    """The gradient of the bias does not depend on its values."""
    args["bias"] = pd.full([1, args["weight"].shape[0]], 0, args["g"].dtype)


@_adapts(pd.sum.grad)
def _dtype_from_cotangent(args: Arguments) -> None:
    if args["g"].dtype != args["x"].dtype:
        args["dtype"] = args["g"].dtype
