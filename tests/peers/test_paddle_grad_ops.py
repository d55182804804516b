"""Programs that already hold Paddle's grad ops load and decompose, and give what Paddle's eager mode gives."""

import pytest
from case import index, positive, real
from live_paddle import paddle
from paddle_backward import assert_backward_loads
from paddle_layers import LAYERS, Calls, F

import xdsl_paddle as pdx

pytestmark = pytest.mark.filterwarnings("ignore")


def each(names, *arguments, **options):
    return [getattr(paddle, name)(*arguments, **options) for name in names.split()]


def assigned(x, value):
    x = x * 2
    if not paddle.in_dynamic_mode():
        return paddle.static.setitem(x, (slice(None), 1), value)
    x[:, 1] = value
    return x


# Each takes two positive matrices, a vector of row numbers and an image.
OPS = {
    "unary": lambda x, y, i, image: each("exp expm1 log log1p log2 log10 sqrt rsqrt sin cos tan atan erf abs", x),
    "steps": lambda x, y, i, image: each("floor ceil round trunc sign square reciprocal assign", x),
    "logit": lambda x, y, i, image: [paddle.logit(x / 3, 0.2), paddle.clip(x, 0.5, 1.5), x**2.5, x.astype("float64")],
    "binary": lambda x, y, i, image: each("add subtract multiply divide maximum minimum fmax fmin pow", x, y[0]),
    "pairs": lambda x, y, i, image: [*each("atan2 remainder kron dist dot", x, y), paddle.add_n([x, y])],
    "selection": lambda x, y, i, image: [paddle.where(x > y, x, y), paddle.masked_fill(x, x > y, 2.0)],
    "masked_select": lambda x, y, i, image: x.masked_select(x > y),
    "reductions": lambda x, y, i, image: each("sum mean max min amax amin prod logsumexp", image, [1, 3]),
    "whole": lambda x, y, i, image: each("sum mean max min amax amin prod logsumexp", x),
    "norms": lambda x, y, i, image: [x.var(1), x.std(), x.norm(3, 1), x.norm("fro", [0, 1]), x.sum(1, "float64")],
    "scans": lambda x, y, i, image: [*each("cumsum cumprod logcumsumexp", x, 1), x.cumsum()],
    "ordering": lambda x, y, i, image: [x.sort(1, descending=True), x.topk(2)[0], x.kthvalue(2, 1)[0]],
    "products": lambda x, y, i, image: [x @ y.T, x.mv(y[0]), x[None].bmm(y.T[None]), x[:, :1].addmm(x, y.T, 2.0, 3.0)],
    "einsum": lambda x, y, i, image: paddle.einsum("ij,kj->ik", x, y),
    "diagonals": lambda x, y, i, image: [x.trace(1), x.diagonal(1), paddle.diag(x[0], 1), x.tril(), x.triu(1)],
    "shapes": lambda x, y, i, image: [image.flatten(1), x.unsqueeze(1).squeeze(1), x.reshape([-1, 2]), x.tile([2, 1])],
    "expansion": lambda x, y, i, image: [x[0].expand([2, 6]), x[0].expand_as(y), x.repeat_interleave(2, 1)],
    "grids": lambda x, y, i, image: [paddle.meshgrid(x[0], y[:, 0]), paddle.broadcast_tensors([x, y[:1]])],
    "joins": lambda x, y, i, image: each("concat stack", [x, y], 1),
    "splits": lambda x, y, i, image: [x.split(2, 1), x.split([1, 5], 1), x.unbind(1)[2], paddle.unstack(x, 1)],
    "slices": lambda x, y, i, image: [
        x[1:, 2],
        x[::-1, 1::2],
        x.flip(1),
        x.roll(2, 1),
        F.pad(x, [1, 0, 2, 1], value=3.0),
    ],
    "gathers": lambda x, y, i, image: [*each("gather index_select", x, i), x.gather_nd(i[:, None]), x[i]],
    "along_axis": lambda x, y, i, image: [x.index_sample(i[:, None]), x.take_along_axis(i[:, None], 1, False)],
    "put_along_axis": lambda x, y, i, image: paddle.put_along_axis(x, i[:, None], y[:, :1], 1, "add", broadcast=False),
    "scatters": lambda x, y, i, image: [x.scatter_nd_add(i[:, None], y), x.index_add(i, 0, y)],
    "scatter": lambda x, y, i, image: x.scatter(i.argsort(), y, False),
    "index_put": lambda x, y, i, image: x.index_put((i,), y, accumulate=True),
    "set_value": lambda x, y, i, image: assigned(x, y[:, 0]),
    "swiglu": lambda x, y, i, image: [F.swiglu(x, y), F.swiglu(x)],
    "shuffles": lambda x, y, i, image: [F.pixel_shuffle(image, 2), F.channel_shuffle(image, 2), F.maxout(image, 2)],
    "pixel_unshuffle": lambda x, y, i, image: F.pixel_unshuffle(image, 2),
    "resizing": lambda x, y, i, image: [F.interpolate(image, [3, 5], mode=mode) for mode in ("nearest", "bicubic")],
    "grid_sample": lambda x, y, i, image: F.grid_sample(image, x.reshape([-1, 1, 3, 2]) - 1),
    "unpool": lambda x, y, i, image: F.max_unpool2d(*F.max_pool2d(image, 2, return_mask=True), 2),
    "unpool3d": lambda x, y, i, image: F.max_unpool3d(*F.max_pool3d(image[None][:, :2], 2, return_mask=True), 2),
    "linear": lambda x, y, i, image: F.interpolate(x[None], [4], mode="linear", data_format="NCW"),
    "trilinear": lambda x, y, i, image: F.interpolate(image[None], [2, 3, 5], mode="trilinear", data_format="NCDHW"),
    "affine_grid": lambda x, y, i, image: F.affine_grid(x[:2].reshape([2, 2, 3]), [2, 1, 3, 4]),
    "repeats": lambda x, y, i, image: x.repeat_interleave(i, 0),
    "rare": lambda x, y, i, image: [
        paddle.reduce_as(x, y[0]),
        paddle.angle(x - 1),
        paddle._C_ops.var(x, [1], False, True, 1.0),
    ],
    "lp_pool": lambda x, y, i, image: F.lp_pool2d(image, 2, 2),
}


@pytest.mark.parametrize("name", OPS)
def test_ops(name, tmp_path):
    inputs = [positive("n", 6), positive("n", 6), index("n", into="n"), real("n", 4, 4, 6)]
    assert_backward_loads(Calls(OPS[name]), inputs, tmp_path)


# These are built from ops that the others cover, and are slow.
COMPOSED = ("Transformer", "encoder", "Cell", "attention", "Triplet", "Margin", "Cosine", "Gaussian", "Poisson")


@pytest.mark.parametrize("name", [name for name in LAYERS if not any(part in name for part in COMPOSED)])
def test_layers(name, tmp_path):
    assert_backward_loads(*LAYERS[name](), tmp_path)


def test_a_grad_op_that_lost_its_slice_is_refused(tmp_path):
    with pytest.raises(pdx.Error, match=r"set_value_grad.*without its slice"):
        assert_backward_loads(Calls(lambda x: assigned(x, 2.0)), [real("n", 6)], tmp_path)
