"""Where Paddle's ops differ from the schema of ours. Everything not named here is bound by the schema alone."""

from collections.abc import Callable
from typing import Any

from ...dialects import pd
from ...dialects.core.handler import current
from ...dialects.core.op import Op
from ...dialects.core.schema import Arguments, flatten
from ...dialects.core.tensor import Tensor
from ...dialects.pd.constraints import require_shape
from ...dialects.pd.factorizations import transposed

# Attributes that say where or how fast an op runs, or what Paddle inferred, and not what it computes.
IGNORED = frozenset(
    {"place", "struct_name", "stop_gradient", "persistable", "op_role", "chunk_id", "infer_flags", "use_cudnn"}
)

# Paddle's operands, in its order. `_` is one that we have no use for.
OPERANDS = {
    "dropout": "x seed_tensor p",
    "batch_norm_grad": "x scale bias mean variance _ _ _ g",
    "layer_norm_grad": "x scale bias _ _ g",
    "group_norm_grad": "x scale bias _ _ _ g",
    "instance_norm_grad": "x scale bias _ _ g",
    "cross_entropy_with_softmax_grad": "label softmax g",
    "sync_batch_norm_grad": "x scale bias saved_mean _ _ g",
    "huber_loss_grad": "residual g",
    "nll_loss_grad": "input label weight _ g",
    "rms_norm_grad": "x scale _ g",
    "rrelu_grad": "x noise g",
    "lerp_grad": "x y weight _ g",
    "einsum_grad": "x _ g",
    "reduce_as_grad": "x target g",
    "unpool_grad": "x indices _ g output_size",
    "unpool3d_grad": "x indices _ g",
    **{
        f"{method}_interp{suffix}": f"x out_size size_tensor scale_tensor {cotangent}"
        for method in ("nearest", "linear", "bilinear", "trilinear", "bicubic")
        for suffix, cotangent in (("", ""), ("_grad", "g"))
    },
    "interp_antialias": "x out_size size_tensor scale_tensor",
    "interp_antialias_grad": "x out_size size_tensor scale_tensor g",
    "yolo_loss_grad": "x gt_box gt_label gt_score _ _ g",
    "bilinear_grad": "x y weight g",
    **{f"{name}_grad": "out g" for name in ("cholesky", "inverse", "erfinv", "soft_relu", "gumbel_softmax")},
    **{f"{name}_grad": "x _ g" for name in ("slogdet", "matrix_power", "i0e", "i1", "i1e", "norm")},
    **{f"{name}_grad": "x _ g" for name in ("cummax", "cummin", "mode")},
    **{f"{name}_grad": "x _ _ g" for name in ("median", "nanmedian", "lrn")},
    "cholesky_solve_grad": "x y _ g",
    "slogdet_v2_grad": "x _ _ sign_grad g",
    "lu_unpack_grad": "x y _ _ _ l_grad u_grad",
    "qr_grad": "x q r q_grad r_grad",
    "eigh_grad": "values vectors values_grad vectors_grad",
    "svd_grad": "x u vh s u_grad vh_grad s_grad",
    "segment_pool_grad": "x segment_ids _ _ g",
    "send_u_recv_grad": "x src_index dst_index out _ g",
    "send_ue_recv_grad": "x y src_index dst_index out _ g",
    "warpctc_grad": "logits logits_length saved_gradient g",
    "warprnnt_grad": "input input_lengths saved_gradient g",
    "crop_grad": "x g offsets",
    "roi_pool_grad": "x boxes boxes_num _ g",
    "flash_attn": "q k v fixed_seed_offset attn_mask",
    "rnn": "x pre_state weight_list sequence_length _",
    "rnn_grad": "x pre_state weight_list sequence_length _ _ _ g state_grad",
}

DEBUGGING_AIDS = ("print", "enable_check_model_nan_inf", "disable_check_model_nan_inf")

# Ops that are simply another call: (operands, attributes) -> results.
REWRITTEN: dict[str, Callable[[list[Any], Arguments], Tensor | list[Tensor]]] = {
    "shape": lambda operands, _: pd.shape(*operands).astype("int32"),
    "share_data": lambda operands, _: pd.share_data(operands[0]),  # which does not write in place
    "assign_out": lambda operands, _: operands[0],
    "assign_value": lambda _, attributes: pd.assign_value(**attributes),
    "increment": lambda operands, attributes: pd.scale(operands[0], 1, attributes["value"]),
    "sequence_mask": lambda operands, attributes: _sequence_mask(*operands, **attributes),
    **dict.fromkeys(DEBUGGING_AIDS, lambda operands, _: operands[0]),
    **{
        name: lambda operands, attributes, function=function: function(*operands, **attributes)
        for name, function in pd.COMPLEX_FUNCTIONS.items()
    },
    "reshape_grad": lambda operands, _: pd.reshape(operands[1], operands[0].shape),
    "reshape_double_grad": lambda operands, _: pd.reshape(operands[1], operands[0].shape),
    "squeeze_grad": lambda operands, _: _reshaped_back(pd.squeeze, *operands),
    "unsqueeze_grad": lambda operands, _: _reshaped_back(pd.unsqueeze, *operands),
    "flatten_grad": lambda operands, _: pd.reshape(operands[1], operands[0].shape),
    "expand_as_grad": lambda operands, _: pd.reduce_as(operands[1], operands[0].shape),
    "eigvalsh_grad": lambda operands, _: (operands[0] * operands[1][..., None, :]) @ transposed(operands[0]),
    "gammaincc_grad": lambda operands, _: pd.gammaincc.grad(*operands, wrt=["y"])[0],  # Paddle's has none for x
    "scale_grad": lambda operands, _: pd.scale(*operands),
    "label_smooth_grad": lambda operands, attributes: operands[0] * (1 - attributes["epsilon"]),
    "cast_grad": lambda operands, _: pd.cast(operands[1], operands[0].dtype),
    "transpose_grad": lambda operands, attributes: _untransposed(operands[0], attributes["perm"]),
    "unbind_grad": lambda operands, attributes: pd.stack(operands[0], attributes["axis"]),
    "unstack_grad": lambda operands, attributes: pd.stack(operands[0], attributes["axis"]),
    "split_with_num_grad": lambda operands, _: pd.concat(*operands),
    "pixel_shuffle_grad": lambda operands, a: pd.pixel_unshuffle(*operands, a["upscale_factor"], a["data_format"]),
    "pixel_unshuffle_grad": lambda operands, a: pd.pixel_shuffle(*operands, a["downscale_factor"], a["data_format"]),
}

# An attribute of `uniform` in the exports of the first release, since Paddle's `seed` cannot hold every one of ours.
OWN_SEED = "xdsl_paddle_seed"

# Results that hand the first operand on to the grad op, by position.
ECHOES = {"einsum": 2}

# In-place ops overwrite their first operand, except these, and those with results such as `mean_out`.
OVERWRITES: dict[str, int | None] = {"share_data": None, "assign_out": 1, "array_pop": 0}
OPTIMIZERS = frozenset(op.name.removeprefix("pd.") for op in pd.OPS.values() if "param_out" in op.results)
# Paddle can declare a wrong dtype or size for the results of these, and runs them regardless.
MISDECLARED = OPTIMIZERS | frozenset(
    {
        "all",
        "any",
        "slogdet",
        "unique",
        "overlap_add",
        "histogram",
        "lstsq",
        "matrix_rank",
        "matrix_rank_tol",
        "matrix_rank_atol_rtol",
    }
)
RENAMED = {"sync_batch_norm": "batch_norm", "sync_batch_norm_grad": "batch_norm_grad"}


def _reshaped_back(forward: Op[Tensor], x: Tensor, g: Tensor, axis: Tensor | list[Tensor]) -> Tensor:
    """The gradient of `squeeze` or `unsqueeze`. Axes that come only at run time do not tell the cotangent's shape."""
    if all(part.elements is not None or part.size == 0 for part in flatten([axis])):
        require_shape(g, forward(x, axis).shape)
    return pd.reshape(g, x.shape)


def _untransposed(g: Tensor, perm: list[int]) -> Tensor:
    order = [axis % len(perm) for axis in perm]
    return pd.transpose(g, [order.index(axis) for axis in range(len(order))])


def _sequence_mask(lengths: Tensor, width: Tensor, out_dtype: str) -> Tensor:
    """A negative `width` stands for the longest of the lengths."""
    width = width.astype("int64").reshape([])
    lengths = lengths.astype("int64")
    if width.elements is None or not current().facts.at_most(0, width.elements.item()):
        width = pd.where(width < 0, pd.max(lengths), width)
    return (pd.arange(0, width) < lengths.reshape([*lengths.shape, 1])).astype(out_dtype)
