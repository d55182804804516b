"""Ops as Paddle saves them, with dynamic shapes, against Paddle's eager mode at two sizes."""

import numpy as np
import pytest
from case import Input, index, integer, mask, positive, real
from live_paddle import assert_close, assert_matches_paddle, converted, paddle

import xdsl_paddle as pdx

F = paddle.nn.functional
SIZES = ({"n": 2, "d": 3, "h": 5, "w": 7}, {"n": 1, "d": 4, "h": 9, "w": 4})
LINE, IMAGE, VOLUME = real("n", 2, "w"), real("n", 2, "h", "w"), real("n", 2, "d", "h", "w")
MATRIX, BLOCK = real("h", "w"), real("d", "h", "w")


def dim(x, axis):
    return paddle.shape(x)[axis]


def assigned(key, value):
    """`x[key] = value`, or without a value, the second input."""

    def function(x, *values):
        x = x * 1
        x[key] = values[0] if values else value
        return x

    return function


def assigned_from_the_middle(x):
    x = x * 1
    x[dim(x, 0) // 2 :, dim(x, 1) - 1] = 7.0
    return x


def assigned_where_positive(x):
    x = x * 1
    x[x > 0] = 0.5
    return x


def resized(x, *modes, **options):
    return [F.interpolate(x, mode=mode, **options) for mode in modes]


def unpooled(x, pool, unpool, **options):
    return unpool(*pool(x, 2, return_mask=True), 2, **options)


PLANAR = ("nearest", "bilinear", "bicubic")
at = np.s_

# name: (function, *inputs)
ROWS = {
    "resize to a size": (lambda x: resized(x, *PLANAR, size=[7, 3]), IMAGE),
    "resize to one pixel": (lambda x: resized(x, *PLANAR, size=[1, 6]), IMAGE),
    "resize by a scale": (lambda x: resized(x, *PLANAR, scale_factor=[1.5, 0.5]), IMAGE),
    "resize by a rounded scale": (lambda x: resized(x, *PLANAR, scale_factor=[0.7, 1.3]), IMAGE),
    "resize by a scale that keeps the size": (lambda x: resized(x, *PLANAR, scale_factor=1.0625), IMAGE),
    "resize one axis by a scale": (lambda x: resized(x, *PLANAR, scale_factor=[1.0625, 2]), IMAGE),
    "resize with corners": (lambda x: resized(x, *PLANAR[1:], size=[8, 1], align_corners=True), IMAGE),
    "resize by a scale with corners": (lambda x: resized(x, *PLANAR[1:], scale_factor=1.5, align_corners=True), IMAGE),
    "resize in align_mode 1": (lambda x: resized(x, *PLANAR, size=[11, 3], align_mode=1), IMAGE),
    "resize NHWC": (lambda x: resized(x, *PLANAR, size=[4, 9], data_format="NHWC"), real("n", "h", "w", 2)),
    "resize to out_size": (lambda x: resized(x, "bilinear", size=paddle.shape(x)[2:] * 2), IMAGE),
    "resize to size_tensor": (lambda x: resized(x, "nearest", size=[dim(x, 3), 6]), IMAGE),
    "resize by scale_tensor": (
        lambda x: resized(x, *PLANAR[:2], scale_factor=paddle.to_tensor([1.5, 2.0], "float32")),
        IMAGE,
    ),
    "resize a line": (lambda x: resized(x, "linear", size=[9], data_format="NCW"), LINE),
    "resize NWC": (lambda x: resized(x, "linear", scale_factor=2.5, data_format="NWC"), real("n", "w", 2)),
    "resize a volume": (lambda x: resized(x, "nearest", "trilinear", size=[5, 3, 6], data_format="NCDHW"), VOLUME),
    "resize NDHWC": (
        lambda x: resized(x, "nearest", "trilinear", scale_factor=[2, 0.5, 1.5], data_format="NDHWC"),
        real("n", "d", "h", "w", 2),
    ),
    **{
        f"grid_sample {padding} {corners}": (
            lambda x, grid, padding=padding, corners=corners: [
                F.grid_sample(x, grid, mode, padding, corners) for mode in ("bilinear", "nearest")
            ],
            IMAGE,
            real("n", "d", 6, 2, low=-3.5, high=3.5) if padding == "reflection" else real("n", "d", 6, 2, high=1.4),
        )
        for padding in ("zeros", "border", "reflection")
        for corners in (False, True)
    },
    "grid_sample a volume": (lambda x, g: F.grid_sample(x, g), VOLUME, real("n", 2, "d", 3, 3, low=-1.2, high=1.2)),
    "grid_sample at ties": (
        lambda x, g: [F.grid_sample(x, g), F.grid_sample(x, g, "nearest"), F.grid_sample(x, g, "nearest", "border")],
        *(real("n", 1, 5, 5), Input(("n", 8, 8, 2), lambda rng, shape, _: rng.integers(-6, 7, shape) / 4)),
    ),
    "affine_grid": (
        lambda theta, x: [F.affine_grid(theta, paddle.shape(x), corners) for corners in (False, True)],
        real("n", 2, 3),
        IMAGE,
    ),
    "affine_grid a volume": (lambda theta: F.affine_grid(theta, [2, 1, 2, 3, 4], False), real(2, 3, 4)),
    "pad3d": (
        lambda x: [F.pad(x, [1, 2, 0, 3, 2, 1], m, 1.5) for m in ("constant", "reflect", "replicate", "circular")],
        VOLUME,
    ),
    "pad3d NHWC": (
        lambda x: [F.pad(x, [1, 2, 3, 0], m, data_format="NHWC") for m in ("constant", "reflect", "circular")],
        real("n", "h", "w", 2),
    ),
    "pad3d by a tensor": (lambda x: F.pad(x, paddle.shape(x).astype("int32") // 2, "replicate"), IMAGE),
    "shuffles": (
        lambda x: [F.pixel_shuffle(x, 2), F.channel_shuffle(x, 2), F.maxout(x, 4)],
        real("n", 8, "h", "w"),
    ),
    "shuffles NHWC": (
        lambda x: [
            F.pixel_shuffle(x, 2, "NHWC"),
            F.channel_shuffle(x, 4, "NHWC"),
            F.maxout(x, 2, -1),
        ],
        real("n", "h", "w", 8),
    ),
    "pixel_unshuffle": (lambda x: [F.pixel_unshuffle(x, 2), F.pixel_unshuffle(x, 2, "NHWC")], real("n", 2, 4, 6)),
    "maxout at ties": (lambda x: F.maxout(x - x.detach() + x.detach().round(), 3), real("n", 6, "h", "w")),
    "unpool": (lambda x: unpooled(x, F.max_pool2d, F.max_unpool2d), real("n", 2, 4, 6)),
    "unpool to a size": (lambda x: unpooled(x, F.max_pool2d, F.max_unpool2d, output_size=[5, 7]), real("n", 2, 5, 7)),
    "unpool3d": (lambda x: unpooled(x, F.max_pool3d, F.max_unpool3d), real("n", 2, 2, 4, 6)),
    "lp_pool2d": (lambda x: [F.lp_pool2d(x, p, [3, 2], 2, 1) for p in (1, 2, 4, float("inf"))], IMAGE),
    "lp_pool2d NHWC": (
        lambda x: [F.lp_pool2d(x, p, 2, ceil_mode=True, data_format="NHWC") for p in (0.5, 3)],
        positive("n", "h", "w", 2),
    ),
    "set a slice": (assigned(at[:, 1:3], 2.5), MATRIX),
    "set with strides": (assigned(at[::2, -3:], -1), MATRIX),
    "set backwards": (assigned(at[::-1, -2:0:-2], 3.0), MATRIX),
    "set the last row": (assigned(at[-1], 0.0), MATRIX),
    "set an array": (assigned(at[..., -2:], np.array([1.5, 2.5])), BLOCK),
    "set a tensor": (assigned(at[1:, :, ::-1], None), BLOCK, real("h", "w")),
    "set a column": (assigned(at[:, -2], None), MATRIX, real("h")),
    "set and broadcast": (assigned(at[1, :, 1:-1], None), BLOCK, real("h", 1)),
    "set with None": (assigned(at[0, :, None, :2], np.array([[[1.5, 2.5]]])), BLOCK),
    "set with leading ones": (assigned(at[1], None), MATRIX, real(1, 1, "w")),
    "set an element": (assigned(at[1, -1], None), MATRIX, real()),
    "set computed bounds": (assigned_from_the_middle, MATRIX),
    "set by a mask": (assigned_where_positive, MATRIX),
    "set by a list": (assigned(at[:, [0, 2]], 1.5), MATRIX),
    "diagonals": (
        lambda x: [
            paddle.diagonal(x, 1, 2, 0),
            paddle.diagonal(x, -2, -2, -1),
            paddle.trace(x),
            paddle.trace(x, 1, 2, 1),
        ],
        BLOCK,
    ),
    "diag": (lambda x, v: [paddle.diag(x, -1), paddle.diag(v, 2, 0.5), paddle.diag(v, -1)], MATRIX, real("d")),
    "diag_embed": (lambda x: [paddle.diag_embed(x.detach(), 1), paddle.diag_embed(x.detach(), -2, 2, 0)], MATRIX),
    "repeat by counts": (lambda x, r: paddle.repeat_interleave(x, r, 1), MATRIX, integer("w", low=0, high=4)),
    "einsum of one": (
        lambda x: [paddle.einsum(e, x) for e in ("iji", "ijk->ki", "...k->...", "ijk->")],
        real("h", "h", "h"),
    ),
    "einsum of two": (
        lambda x, y: [paddle.einsum(e, x, y) for e in ("bij,bkj->bik", "bij,bkj", "...ij,...kj->k...", "bij,ckl->il")],
        BLOCK,
        real("d", "n", "w"),
    ),
    "einsum broadcasts": (lambda x, y: paddle.einsum("...ij,...j->...i", x, y), real("n", 1, "h", "w"), real("d", "w")),
    "einsum of three": (lambda x, y, z: paddle.einsum("ij,jk,kl->il", x, y, z), real(3, 4), real(4, 2), real(2, 5)),
    "bilinear": (
        lambda x, y, w, b: [F.bilinear(x, y, w, b), F.bilinear(x, y, w)],
        *(real("h", 3), real("h", 4), real(2, 3, 4), real(1, 2)),
    ),
    "slices": (
        lambda x: [x[::-1, 1::2], x[-2:0:-1], x[:, -100:100:3], x[..., 100:-100:-2], x[-1], x[-2, ::-1], x[1:-1, -3:]],
        BLOCK,
    ),
    "slices with None": (lambda x: [x[None, 1], x[:, None, -1, None], x[..., None, ::2]], BLOCK),
    "slices with computed bounds": (lambda x: [x[dim(x, 0) // 2 :], x[:, : -dim(x, 0) // 3], x[dim(x, 0) - 2]], BLOCK),
    "index lists": (lambda x: [x[[0, 2, 0]], x[:, [-1, 1]], x[[0, 1], :, [2, -1]], x[1:, [[0], [1]], [1, 3]]], BLOCK),
    "index tensors": (lambda x, i: [x[:, i], x[1, i, ::2]], BLOCK, index("n", 3, into="h", negative=True)),
    "masks": (lambda x, m: [x[x > 0], x[:, m], x[0][m]], BLOCK, mask("h")),
    "index_select": (lambda x, i: paddle.index_select(x, i, -1), MATRIX, index("d", into="w", dtype="int32")),
    "index_sample": (lambda x, i: paddle.index_sample(x, i), MATRIX, index("h", 6, into="w")),
    "nonzero": (lambda m: [paddle.nonzero(m), *paddle.nonzero(m.astype("float32"), as_tuple=True)], mask("h", "w")),
    "one_hot": (lambda i, x: [F.one_hot(i, 9), F.one_hot(i, dim(x, 1))], index("n", "d", into="w"), MATRIX),
    "meshgrid": (lambda x, y: paddle.meshgrid(x, y), real("h"), real("w")),
    "integer division": (lambda x, y: [x // y, x % y, x // -y, x % -y], integer("h", "w"), integer("w", low=1)),
    "float division": (lambda x, y: [(x // y).detach(), x % y, x % -y], MATRIX, positive("w")),
    "comparisons": (
        lambda x, y: [x < y, x <= y, x > y, x >= y, x == y, x != y],
        *(integer("h", "w", low=0, high=3), integer("w", low=0, high=3)),
    ),
    "logical": (
        lambda x, y: [paddle.logical_and(x, y), paddle.logical_or(x, y), paddle.logical_xor(x, y), x.logical_not(), ~x],
        *(mask("h", "w"), mask("w")),
    ),
    "bitwise": (lambda x, y: [x & y, x | y, x ^ y, ~x], integer("h", 1, dtype="int32"), integer("w", dtype="int32")),
    "arange": (
        lambda x: [
            paddle.arange(dim(x, 0)),
            paddle.arange(dim(x, 1), -3, -2),
            paddle.arange(1, dim(x, 0), 2, "int32"),
            paddle.arange(0.5, dim(x, 1), 0.75, "float32"),
        ],
        MATRIX,
    ),
    "linspace": (lambda x: [paddle.linspace(-1, 2, dim(x, 0)), paddle.linspace(0, 9, 5, "int32")], MATRIX),
    "eye": (lambda x: [paddle.eye(dim(x, 0)), paddle.eye(dim(x, 0), dim(x, 1), "int64")], MATRIX),
    "argmax": (
        lambda x: [x.argmax(), x.argmax(0, True), x.argmin(-1, dtype="int32")],
        integer("h", "w", low=0, high=3),
    ),
    "tile": (lambda x: [x.tile([2, dim(x, 0), 1]), x.tile(paddle.shape(x))], real("n", "d")),
    "roll": (lambda x: [x.roll(paddle.shape(x) // 2, [0, 1]), x.roll(-11), x.roll([1, -2], [-1, 0])], MATRIX),
}


def drawn(inputs, sizes):
    rng = np.random.default_rng(1)
    return [np.asarray(x.draw(rng, [sizes.get(d, d) for d in x.shape], sizes), x.dtype) for x in inputs]


@pytest.mark.parametrize("name", ROWS)
def test_matches_paddle(name):
    function, *inputs = ROWS[name]
    if function.__name__ == "<lambda>":  # whose source Paddle cannot parse
        function = paddle.jit.not_to_static(function)
    specs = [pdx.InputSpec([None if isinstance(d, str) else d for d in x.shape], x.dtype) for x in inputs]
    assert_matches_paddle(function, specs, *(drawn(inputs, sizes) for sizes in SIZES))


@pytest.mark.parametrize("key", [at[0, :, None, :2], at[0, None, :, None, :2], at[:, [0, 2]]], ids=str)
def test_the_gradient_of_an_assigned_value_is_that_part_of_the_cotangent(key):
    """Paddle's eager mode gets these wrong."""
    x, g = np.random.default_rng(0).random((2, 3, 5, 7))
    values = -x[key]
    specs = [pdx.InputSpec([None] * 3, "float64"), pdx.InputSpec(values.shape, "float64")]
    results = pdx.decompose(pdx.vjp(converted(assigned(key, None), specs)))(x, values, g)
    out, dx = x.copy(), g.copy()
    out[key], dx[key] = values, 0
    assert_close(results, [out, dx, g[key]])


def test_the_slope_of_grid_sample_at_the_border_is_one_of_its_two_sides():
    """At the last pixel Paddle gives -10, as if zeros lay beyond it."""
    x, grid = np.arange(1.0, 6).reshape(1, 1, 1, 5), np.array([[[[-1.0, 0], [1, 0], [np.inf, 0]]]])
    specs = [pdx.InputSpec(array.shape, "float64") for array in (x, grid)]
    program = pdx.trace(lambda x, grid: pdx.ops.grid_sample(x, grid, padding_mode="border"), specs)
    out, _, slopes = pdx.decompose(pdx.vjp(program))(x, grid, np.ones((1, 1, 1, 3)))
    assert (out.ravel().tolist(), slopes[..., 0].ravel().tolist()) == ([1, 5, 5], [2, 0, 0])


@pytest.mark.parametrize(
    ("function", "complaint"),
    [
        (lambda x: pdx.ops.einsum([x], "ab->a"), "do not fit"),
        (lambda x: pdx.ops.einsum([x], "abcd->e"), "occur in an operand"),
        (lambda x: pdx.ops.bilinear_interp(x), "positive size or scale"),
        (lambda x: pdx.ops.pixel_shuffle(x, 2), "to equal"),
        (lambda x: pdx.ops.pad3d(x[None], [3, 0, 0, 0, 0, 0], "reflect"), "to be at most"),
        (lambda x: pdx.ops.set_value(x, [3], [4], [1], [1], [1]), "to be at most"),
        (lambda x: pdx.ops.repeat_interleave_with_tensor_index(x, np.array([2, -1, 1]), 1), "negative"),
    ],
)
def test_bad_arguments_are_refused(function, complaint):
    with pytest.raises(pdx.Error, match=complaint):
        pdx.trace(function, [pdx.InputSpec([None] * 4, "float64")])(np.zeros((1, 3, 3, 3)))
