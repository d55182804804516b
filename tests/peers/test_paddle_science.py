"""Linear algebra, complex numbers, special functions, statistics, graphs and detection, against Paddle's eager mode."""

import numpy as np
import pytest
from case import Input, given, index, integer, positive, probability, real
from cases.detection import boxes
from cases.detector_heads import ANCHORS
from cases.factorizations import regular
from live_paddle import assert_close, assert_matches_paddle, eager, paddle
from paddle_backward import assert_backward_loads
from paddle_layers import Calls

import xdsl_paddle as pdx

F, L, V, G, C = paddle.nn.functional, paddle.linalg, paddle.vision.ops, paddle.geometric, paddle._C_ops
fft, ops = paddle.fft, pdx.ops
SIZES = [{"n": 2, "a": 4, "b": 3, "h": 5, "w": 7}, {"n": 3, "a": 3, "b": 6, "h": 8, "w": 6}]
MATRIX, BATCH, SQUARE, SQUARES = real("a", "b"), real("n", "a", "b"), regular("a", "a"), regular("n", "a", "a")
IMAGE, COUNTS = real(2, 8, "h", "w"), given([2, 1], "int32")
TIED = Input(("a", "h"), lambda rng, shape, _: rng.integers(0, 3, shape))
GAPPED = Input(("a", "h"), lambda rng, shape, _: np.where(rng.random(shape) < 0.2, np.nan, rng.random(shape)))
EDGES = index("h", into="a"), index("h", into="a")
POOLS = ("sum", "mean", "max", "min")


def single(x):
    return Input(x.shape, x.draw, "float32")


def gram(x):
    return paddle.matmul(x, x, transpose_y=True)


def parts(*values):
    return [part for z in values for part in (z.real(), z.imag())]


def on_complex(function):
    return lambda x, y: function(paddle.complex(x, y))


def still(*values):
    """For results that Paddle does not differentiate."""
    return [value.detach() for value in values]


def squares(values):
    """The sign of a singular vector or an eigenvector is free."""
    return [x * x for x in values]


def fpn(rois, counts):
    levels, places, numbers = V.distribute_fpn_proposals(rois.detach(), 2, 5, 4, 224, rois_num=counts)
    return [*levels, places, *numbers]


def proposals(pixel_offset):
    options = {"pre_nms_top_n": 30, "post_nms_top_n": 9, "min_size": 1.5, "pixel_offset": pixel_offset}
    return lambda *inputs: V.generate_proposals(*still(*inputs), **options, return_rois_num=True)


HEAD = (probability(2, 2, "h", "w"), real(2, 8, "h", "w", low=-0.5, high=0.5), real(2, 2, low=15, high=20))
HEAD += (boxes("h", "w", 2, extent=20), positive("h", "w", 2, 4))
LABELS = integer(3, 3, low=1, high=4, dtype="int32")

# name: (function, *inputs)
ROWS = {
    "cholesky": (lambda x: [L.cholesky(gram(x)), L.cholesky(gram(x), upper=True)], SQUARES),
    "cholesky of its operand": (L.cholesky, Input((3, 3), lambda *_: [[4, 1, 2], [1, 5, 1], [2, 1, 6]])),
    "solve": (lambda x, y, v: [L.solve(x, y), L.solve(x, v)], SQUARES, BATCH, real("a")),
    "triangular_solve": (
        lambda x, y: [L.triangular_solve(x, y, up, t) for up in (True, False) for t in (True, False)],
        SQUARES,
        BATCH,
    ),
    "cholesky_solve": (
        lambda b, x: [L.cholesky_solve(b, x.tril()), L.cholesky_solve(b, x.triu(), True)],
        MATRIX,
        SQUARE,
    ),
    "inverse": (L.inv, SQUARES),
    "det": (lambda x: [L.det(x), L.slogdet(x)], real("n", "a", "a")),
    "slogdet_v2": (lambda x: list(paddle.compat.slogdet(x)), real("n", "a", "a")),
    "matrix_power": (lambda x: [L.matrix_power(x, n) for n in (-2, 0, 1, 3)], regular(2, 3, 3)),
    "lu": (lambda x: list(L.lu(x)), MATRIX),
    "lu with infos": (lambda x: list(L.lu(x, get_infos=True)), SQUARES),
    "lu_unpack": (lambda x: list(L.lu_unpack(*L.lu(x))), real(4, 4)),
    "lu_solve": (lambda x, b: still(L.lu_solve(b, *L.lu(x)), L.lu_solve(b, *L.lu(x), "T")), real(4, 4), real(4, 2)),
    "qr": (lambda x: [*L.qr(x), L.qr(x.detach(), "r")], BATCH),
    "eigh": (lambda x: [*squares(L.eigh(x + x.T)), L.eigvalsh(x + x.T, "U")], real("a", "a")),
    "eigh of its operand": (lambda x: squares(L.eigh(x)), Input((3, 3), lambda *_: [[4, 1, 2], [1, 5, 1], [2, 1, 9]])),
    "svd": (lambda x: [*squares(L.svd(x)), L.svdvals(x)], BATCH),
    "pinv and norms": (lambda x: [L.pinv(x), L.matrix_norm(x, "nuc"), L.matrix_norm(x, 2)], real(4, 3)),
    "products": (
        lambda x, y: [L.multi_dot([x, y, x]), paddle.baddbmm(x[:, :1][None], x[None], y[None], 0.5, 2)],
        real(4, 3),
        real(3, 4),
    ),
    "cross": (lambda x, y: paddle.cross(x, y), real("h", 3), real("h", 3)),
    "complex arithmetic": (
        on_complex(lambda z: parts(z * z.conj() + z, z.reciprocal(), z / (z + 3), z - 2 * z.exp())),
        MATRIX,
        MATRIX,
    ),
    "complex polar": (on_complex(lambda z: [z.abs(), z.angle(), *parts(z.sqrt(), z.log())]), MATRIX, MATRIX),
    "complex movement": (
        on_complex(lambda z: parts(paddle.concat([z, z])[1:], z.T @ z, z.sum(0), z.roll(1))),
        MATRIX,
        MATRIX,
    ),
    "as_complex": (lambda x: paddle.as_real(paddle.as_complex(x) * x[..., 0].astype("complex128")), real("a", 2)),
    "fft": (
        on_complex(lambda z: parts(fft.fft(z), fft.ifft(z, axis=0, norm="ortho"), fft.fft2(z, norm="forward"))),
        MATRIX,
        MATRIX,
    ),
    "real fft": (lambda x: parts(fft.rfft(x), fft.rfft2(x, norm="ortho"), fft.fft(x), fft.ihfft(x)), real("h", "w")),
    "inverse real fft": (
        on_complex(lambda z: [fft.irfft(z), fft.irfft(z, 7), fft.irfft2(z), fft.hfft(z)]),
        real("a", 4),
        real("a", 4),
    ),
    "frames": (
        lambda x: [paddle.signal.frame(x, 3, 2), paddle.signal.overlap_add(x, 2), paddle.signal.overlap_add(x, 3, 0)],
        real(5, 7),
    ),
    "stft": (lambda x, w: parts(paddle.signal.stft(x * w[0], 8, 3)), real(2, 20), real(8)),
    "fused stft": (lambda x, w: parts(C.stft(x, w.detach(), 8, 3, True, True)), real(2, 20), real(8)),
    "gamma": (
        lambda x: [x.lgamma(), x.digamma(), paddle.gammaln(x), x.abs().polygamma(2)],
        real("a", "b", low=-4, high=9),
    ),
    "gammaincc": (lambda x, y: C.gammaincc(x.detach(), y), positive("a", "b"), real("a", "b", low=0.1, high=9)),
    "bessel": (lambda x: [x.i0(), x.i0e(), x.i1(), x.i1e()], real("a", "b", low=-9, high=9)),
    "erfinv": (paddle.erfinv, real("a", "b", low=-0.99, high=0.99)),
    "copysign": (lambda x, y: [paddle.copysign(x, y), C.rint(x * 3)], MATRIX, real("b")),
    "running extremes": (lambda x: [*x.cummax(1), *x.cummin(0, "int32"), *x.cummax()], TIED),
    "median": (lambda x: [x.median(1), x.median(), *x.median(0, True, "min")], MATRIX),
    "median at ties": (lambda x: [x[:, :5].median(1), x[:, :5].nanmedian(1)], TIED),
    "nanmedian": (lambda x: [x.nanmedian(1), x.nanmedian(), x.nanmedian(1, mode="min")[0], x.nansum(1)], GAPPED),
    "mode": (lambda x: [*x.mode(), *x.mode(0, True)], TIED),
    "std": (lambda x: [x.std(), x.std(1, False, True)], MATRIX),
    "searchsorted": (
        lambda x, y: [paddle.searchsorted(x.sort(), y), paddle.bucketize(y, x[0].sort(), True, True)],
        TIED,
        TIED,
    ),
    "unique": (lambda x: [*still(*x.detach().unique(True, True, True)), x.astype("int32").unique()], TIED),
    "unique_consecutive": (lambda x: still(*x.detach().unique_consecutive(True, True)), TIED),
    "bincount": (lambda x, w: [x.bincount(), x.bincount(w.detach(), 12)], integer("h", low=0), real("h")),
    "segments": (
        lambda x, ids: [getattr(G, f"segment_{how}")(x, ids) for how in POOLS],
        real(5, "a"),
        given([0, 0, 2, 2, 2]),
    ),
    "send_u_recv": (
        lambda x, i, j: [G.send_u_recv(x, i, j, how, 9) for how in POOLS[:2]] + [G.send_u_recv(x, i, j)],
        MATRIX,
        *EDGES,
    ),
    "send_ue_recv": (
        lambda x, y, i, j: [G.send_ue_recv(x, y, i, j, "mul", how) for how in POOLS],
        MATRIX,
        real("h", "b"),
        *EDGES,
    ),
    "send_uv": (
        lambda x, y, i, j: [G.send_uv(x, y, i, j, how) for how in ("add", "div")],
        MATRIX,
        positive("a", 1),
        *EDGES,
    ),
    "ctc": (
        lambda x, *rest: [F.ctc_loss(x, *rest, reduction="none", norm_by_times=norm) for norm in (False, True)],
        *(single(real(7, 3, 4)), LABELS, given([7, 5, 6]), given([3, 1, 2])),
    ),
    "rnnt": (
        lambda x, *rest: [F.rnnt_loss(F.log_softmax(x), *rest, 0, weight, "none") for weight in (0.0, 0.25)],
        *(real(3, 5, 4, 4), LABELS, given([5, 3, 4], "int32"), given([3, 1, 2], "int32")),
    ),
    "crop": (lambda x: paddle.crop(x, [2, -1], [1, 1]), real(3, 4)),
    "fill_diagonal": (
        lambda x: [C.fill_diagonal(x, 2.0, offset, wrap) for offset in (0, 1, -1) for wrap in (False, True)],
        real(7, 3),
    ),
    "multiplex": (lambda x, y, i: paddle.multiplex([x, y], i), MATRIX, MATRIX, index("a", 1, into=2, dtype="int32")),
    "scaled embedding": (lambda i, w: F.embedding(i, w, scale_grad_by_freq=True), index("n", "h", into=4), real(4, 3)),
    "norms": (lambda x: [C.norm(x, 1, 0.5, False)[0], C.l1_norm(x), paddle.renorm(x, 2.0, 0, 2.5)], single(MATRIX)),
    "losses": (
        lambda x, y: [C.hinge_loss(x, y.detach()), paddle.incubate.identity_loss(x, "mean")],
        *[single(real("a", 1))] * 2,
    ),
    "affine_channel": (
        lambda x, w, b: [C.affine_channel(x, w, b, f) for f in ("NCHW", "NHWC")],
        real("n", 3, "h", 3),
        real(3),
        real(3),
    ),
    "channel shifts": (
        lambda x: [*still(C.shuffle_channel(x, 2)), F.temporal_shift(x, 2), F.temporal_shift(x, 2, 0.3)],
        single(IMAGE),
    ),
    "roi_align": (
        lambda x, b, n: (
            [V.roi_align(x, b.detach(), n, (2, 3), 0.5, ratio, False) for ratio in (-1, 2)]
            + [V.roi_align(x, b.detach(), n, 2).detach()]
        ),
        *(IMAGE, boxes(3, extent=12), COUNTS),
    ),
    "roi_pool": (lambda x, b, n: V.roi_pool(x, b.detach(), n, (2, 3), 0.75), IMAGE, boxes(3, extent=9), COUNTS),
    "psroi_pool": (lambda x, b, n: V.psroi_pool(x, b.detach(), n, 2, 0.75), IMAGE, boxes(3, extent=9), COUNTS),
    "deformable_conv": (
        lambda x, o, w, m: [V.deform_conv2d(x, o, w, None, 1, [1, 0], 1, 2, 2, each) for each in (m, None)],
        *(real(2, 4, "h", "w"), real(2, 12, "h", "w"), real(2, 2, 3, 1), probability(2, 6, "h", "w")),
    ),
    "nms": (lambda x: V.nms(x.detach(), 0.2), single(boxes("w"))),
    "prior_box": (
        lambda x, y: [
            *V.prior_box(x, y, [2.0, 4.0], [3.0, 5.0], [2.0], flip=True),
            *V.prior_box(x, y, [3.0], [5.0], [2.0], clip=True, steps=[2.0, 3.0], min_max_aspect_ratios_order=True),
        ],
        *(single(IMAGE), single(real(2, 1, 19, 22))),
    ),
    "yolo_box": (
        lambda x, size: [
            *V.yolo_box(x.detach(), size, [10, 13, 16, 30], 2, 0.4, 8),
            *V.yolo_box(x.detach(), size, [10, 13, 16, 30], 1, 0.4, 8, False, None, 1.1, True),
        ],
        *(real(2, 14, "h", "w"), given([[64, 96], [80, 48]], "int32")),
    ),
    "generate_proposals": (proposals(False), *map(single, HEAD)),
    "generate_proposals with pixel_offset": (proposals(True), *map(single, HEAD)),
    "distribute_fpn_proposals": (fpn, single(boxes(9, extent=900)), given([5, 4], "int32")),
    "multiclass_nms3": (
        lambda b, s: [
            *C.multiclass_nms3(*still(b, s), None, 0.3, 4, 5, 0.2, True, 1.0, -1),
            *C.multiclass_nms3(*still(b, s), None, 0.2, -1, -1, 0.6, False, 0.7, 1),
            *C.multiclass_nms3(*still(b, s), None, 2.0, -1, -1, 0.6, False, 1.0, 0),
        ],
        *(boxes("n", "w"), probability("n", "a", "w")),
    ),
    "multiclass_nms3 with a box for each class": (
        lambda b, s, n: list(C.multiclass_nms3(*still(b, s), n, 0.2, 4, 6, 0.2, True, 1.0, 0)),
        *(boxes(9, "a"), probability(9, "a"), given([5, 0, 4], "int32")),
    ),
    "matrix_nms": (
        lambda b, s: [
            *C.matrix_nms(*still(b, s), 0.3, 4, 7, 0.2, False, 2.0, -1, True),
            *C.matrix_nms(*still(b, s), 0.2, -1, -1, 0.3, True, 1.5, 0, False),
        ],
        *(boxes("n", "w"), probability("n", "a", "w")),
    ),
    "box_coder": (
        lambda priors, units, targets, codes: [
            V.box_coder(*still(priors, units, targets), box_normalized=False),
            V.box_coder(priors.detach(), [0.1, 0.1, 0.2, 0.2], codes.detach(), "decode_center_size"),
            V.box_coder(*still(priors, units, codes.transpose([1, 0, 2])), "decode_center_size", False, 1),
        ],
        *map(single, (boxes("a"), positive("a", 4), boxes("b"), real("b", "a", 4))),
    ),
    "yolo_loss": (
        lambda x, box, label, score: [
            V.yolo_loss(x, box.detach(), label, ANCHORS, [1, 2], 2, 0.3, 4, score.detach(), scale_x_y=1.1),
            V.yolo_loss(x, F.relu(box - 0.15).detach(), label, ANCHORS, [0, 2], 2, 0.5, 4, None, False),
        ],
        # Each box has a cell of its own. Where two share one, Paddle's gradient is that of the last alone.
        real(1, 14, "h", "h"),
        given([[[0.3, 0.8, 0.3, 0.4], [0.6, 0.3, 0.8, 0.7], [0.9, 0.6, 0.1, 0.2], [0.5, 0.5, 0.4, 0.3]]], "float64"),
        *(index(1, 4, into=2, dtype="int32"), probability(1, 4)),
    ),
    "histogram": (
        lambda x, w: [
            paddle.histogram(x.detach(), 4),
            paddle.histogram(x.detach(), 3, -1, 1, w.detach()),
            paddle.histogram(x.detach(), 3, -1, 1, density=True),
        ],
        *(single(MATRIX), single(positive("a", "b"))),
    ),
    "matrix_rank": (
        lambda x: [
            L.matrix_rank(paddle.concat([x, 2 * x], 1).detach()),
            L.matrix_rank(x.detach(), 1.5),
            L.matrix_rank(x.detach(), paddle.full([], 1.5, "float64")),
            L.matrix_rank((x @ x.mT).detach(), hermitian=True, atol=0.5, rtol=0.2),
            L.matrix_rank(x.detach(), atol=1.0),
        ],
        BATCH,
    ),
    "lstsq": (
        lambda x, y: [*L.lstsq(*still(x, y), driver="gelsd"), *L.lstsq(*still(x, y), driver="gels")[:2]],
        *(MATRIX, real("a", 2)),
    ),
    "unique along an axis": (
        lambda x: [
            *paddle.unique(x.detach(), True, True, True, axis=1),
            *paddle.unique_consecutive(x.detach(), True, True, axis=1),
        ],
        Input((2, "w"), lambda rng, shape, _: rng.integers(0, 2, shape)),
    ),
    "antialiased resizing": (
        lambda x: [
            F.interpolate(x, [3, 9], mode="bilinear", antialias=True),
            F.interpolate(x, [2, 4], mode="bicubic", antialias=True),
            F.interpolate(x, scale_factor=0.6, mode="bilinear", antialias=True),
            F.interpolate(x, [3, 4], mode="bilinear", align_corners=True, antialias=True),
        ],
        IMAGE,
    ),
    "debugging aids": (lambda x: C.disable_check_model_nan_inf(C.enable_check_model_nan_inf(x, 0), 0) * 2, MATRIX),
}


def drawn(inputs, sizes):
    rng = np.random.default_rng(1)
    return [np.asarray(x.draw(rng, [sizes.get(d, d) for d in x.shape], sizes), x.dtype) for x in inputs]


def specs(inputs):
    return [pdx.InputSpec([None if isinstance(d, str) else d for d in x.shape], x.dtype) for x in inputs]


@pytest.mark.parametrize("name", ROWS)
def test_matches_paddle(name):
    function, *inputs = ROWS[name]
    whole = paddle.jit.not_to_static(lambda *tensors: function(*tensors))  # Paddle cannot parse a lambda's source
    assert_matches_paddle(whole, specs(inputs), *(drawn(inputs, sizes) for sizes in SIZES))


# Their grad ops take complex tensors or what only Paddle's kernels compute, or lack a static size, or fail in Paddle.
FORWARD_ONLY = ("complex", "fft", "stft", "shifts", "ctc", "rnnt", "det", "unique", "proposals", "debugging")
FORWARD_ONLY += ("lstsq", "nms", "box_coder", "histogram", "matrix_rank")  # which have none


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", [name for name in ROWS if not any(part in name for part in FORWARD_ONLY)])
def test_paddles_grad_ops_load(name, tmp_path):
    function, *inputs = ROWS[name]
    assert_backward_loads(Calls(function), inputs, tmp_path, drawn(inputs, SIZES[0]))


# Paddle runs these only in eager mode, or its CPU build has only their parts. name: (ours, Paddle's, *inputs)
EAGER_ONLY = {
    "as_strided": (
        lambda x: ops.as_strided(x, [3, 2], [2, 3], 16),
        lambda x: x.as_strided([3, 2], [2, 3], 16),
        real(3, 4),
    ),
    "view_shape": (lambda x: ops.view_shape(x, [2, -1]), lambda x: x.view([2, -1]), real("a", 4)),
    "index_select_strided": (
        lambda x: ops.index_select_strided(x, 1, 1),
        lambda x: C.index_select_strided(x, 1, 1),
        MATRIX,
    ),
    "reverse": (lambda x: ops.reverse(x, [1]), lambda x: C.reverse(x, [1]), MATRIX),
    "trans_layout": (lambda x: ops.trans_layout(x, [1, 0]), lambda x: C.trans_layout(x, [1, 0]), MATRIX),
    "fill": (lambda x: ops.fill(x, 1.5), lambda x: (x * 1).fill_(1.5), MATRIX),
    "fill_diagonal_tensor": (
        lambda x, y: ops.fill_diagonal_tensor(x, ops.share_data(y), 1, 1, 2),
        lambda x, y: x.fill_diagonal_tensor(y.detach(), 1, 1, 2),
        *(real(2, 3, 4), real(2, 3)),
    ),
    "max_with_index": (lambda x: ops.max_with_index(x, 1), lambda x: list(paddle.compat.max(x, 1)), MATRIX),
    "min_with_index": (lambda x: ops.min_with_index(x, 0, True), lambda x: list(paddle.compat.min(x, 0, True)), MATRIX),
    "soft_relu": (
        lambda x: ops.soft_relu(x, 1.0),
        lambda x: F.softplus(x.clip(-1, 1)),
        MATRIX,
    ),
    "lrn": (
        lambda x: ops.lrn(x, 3, 2.0, 1.5, data_format="NCHW"),
        lambda x: F.local_response_norm(x, 3, 4.5, k=2.0),
        IMAGE,
    ),
    "depthwise_conv2d_bias": (
        lambda x, w, b: ops.depthwise_conv2d_bias(x, w, b, groups=8),
        lambda x, w, b: F.conv2d(x, w, b, groups=8),
        *(IMAGE, real(8, 1, 3, 2), real(8)),
    ),
    "depthwise_conv3d_bias": (
        lambda x, w, b: ops.depthwise_conv3d_bias(x, w, b, groups=2),
        lambda x, w, b: F.conv3d(x, w, b, groups=2),
        *(real("n", 2, "a", "h", "w"), real(2, 1, 2, 3, 2), real(2)),
    ),
    "margin_cross_entropy": (
        lambda x, label: ops.margin_cross_entropy(x, label, margin1=1.5, margin3=0.1, scale=2.0)[1],
        lambda x, label: F.cross_entropy(
            2 * paddle.where(F.one_hot(label, 4) > 0, (1.5 * x.acos() + 0.5).cos() - 0.1, x), label, reduction="none"
        )[:, None],
        *(real("a", 4, low=-0.9, high=0.9), index("a", into=4)),
    ),
    "flash_attn": (
        lambda *qkv: ops.flash_attn(*qkv, causal=True),
        lambda *qkv: F.scaled_dot_product_attention(*qkv, is_causal=True),
        *[single(real("n", "h", 2, 4))] * 3,
    ),
}


@pytest.mark.parametrize("name", EAGER_ONLY)
def test_an_op_matches_eager_mode(name):
    ours, theirs, *inputs = EAGER_ONLY[name]
    gradient = pdx.decompose(pdx.vjp(pdx.trace(ours, specs(inputs))))
    for sizes in SIZES:
        arrays = drawn(inputs, sizes)
        cotangents, expected = eager(theirs, arrays)
        assert_close(gradient(*arrays, *cotangents), expected)
