"""The fused ops take what Paddle's kernels take, and give the same types."""

import numpy as np
import pytest
from compare import assert_close

import xdsl_paddle as pdx
from xdsl_paddle import ops
from xdsl_paddle.formats.paddle.read.argument_forms import adapt

HEADS = [2, 3, 1, 4]


def rotary(q, table, **options):
    return ops.fused_rotary_position_embedding(q, sin=table, cos=table, **options)


@pytest.mark.parametrize(
    ("function", "shapes", "complaint"),
    [
        (rotary, [HEADS, [3, 8]], "8"),
        (rotary, [HEADS, [2, 3, 1, 4]], "2"),
    ],
)
def test_what_paddle_would_not_compute_is_refused(function, shapes, complaint):
    with pytest.raises(pdx.Error, match=complaint):
        pdx.trace(function, [pdx.InputSpec(shape) for shape in shapes])


@pytest.mark.parametrize(
    ("op", "args", "complaint"),
    [
        (ops.flash_attn, {"attn_mask": np.ones(3), "causal": True}, "do not go together"),
        (ops.fused_gemm_epilogue, {"x": np.ones((2, 2, 2)), "trans_x": True}, "needs a matrix"),
        (ops.fused_rotary_position_embedding, {"use_neox_rotary_style": False}, "needs sin and cos"),
    ],
)
def test_a_use_that_paddle_computes_otherwise_does_not_load(op, args, complaint):
    with pytest.raises(pdx.Error, match=complaint):
        adapt(op, args)


@pytest.mark.parametrize("width", [2, 4])
def test_tables_of_a_dynamic_width_with_time_first(width):
    """With sin = cos = t at time t, the pair (1, 1) becomes (0, 2 * t)."""
    specs = [pdx.InputSpec([None, None, 1, 4]), pdx.InputSpec([None, None])]
    program = pdx.decompose(pdx.trace(lambda q, table: rotary(q, table, time_major=True)[0], specs))
    times = np.arange(3, dtype="float32")[:, None]
    expected = np.ones((3, 2, 1, 4), "float32")
    expected[..., :width] = np.tile(times * [0, 2], width // 2)[:, None, None]
    assert_close(program(np.ones_like(expected), np.tile(times, width)), expected)


@pytest.mark.parametrize(("x", "scale"), [("float16", "float32"), ("float32", "float16")])
def test_an_rms_norm_has_the_dtype_of_its_scale(x, scale):
    program = pdx.trace(ops.fused_rms_norm_ext, [pdx.InputSpec([1, 2], x), pdx.InputSpec([2], scale)])
    out, invvar = program(np.ones((1, 2), x), np.ones(2, scale))
    assert (out.dtype, invvar.dtype) == (scale, "float32")
