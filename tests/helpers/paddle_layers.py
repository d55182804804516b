"""Paddle's layers and functions, each with its inputs as in `case.py`. A letter is a dynamic dim."""

from functools import partial

import numpy as np
from case import Input, index, mask, positive, probability, real
from live_paddle import paddle

import xdsl_paddle as pdx

nn, F = paddle.nn, paddle.nn.functional
SIZES = {"small": {"n": 1, "t": 2, "d": 4, "h": 5, "w": 6}, "large": {"n": 3, "t": 4, "d": 5, "h": 8, "w": 7}}


class Calls(nn.Layer):
    """A function as a layer. It is only traced, as Paddle cannot read the source of a lambda in a table."""

    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.LayerList(layers)

    def forward(self, *inputs):
        return _call(self.function, *self.layers, *inputs)


@paddle.jit.not_to_static
def _call(function, *arguments):
    return function(*arguments)


def _dtype(input):
    return "float32" if input.dtype == "float64" else input.dtype  # Paddle's weights are float32


def specs_of(inputs):
    return [pdx.InputSpec([None if isinstance(dim, str) else dim for dim in x.shape], _dtype(x)) for x in inputs]


def draw(inputs, size):
    rng, sizes = np.random.default_rng(1), SIZES[size]
    return [np.asarray(x.draw(rng, [sizes.get(dim, dim) for dim in x.shape], sizes), _dtype(x)) for x in inputs]


def randomized(layer):
    """Biases start at 0 and scales at 1, which would hide a mix-up."""
    rng = np.random.default_rng(2)
    for weight in layer.parameters():
        if weight.ndim == 1:
            weight.set_value(rng.uniform(0.5, 1.5, weight.shape).astype("float32"))
    return layer


LAYERS = {}


def rows(inputs, **makers):
    """Each maker gives a layer, and is called only when its test runs."""

    def build(make):
        paddle.seed(0)
        return randomized(make()), inputs

    assert not LAYERS.keys() & makers.keys()
    LAYERS.update({name: partial(build, make) for name, make in makers.items()})


def functions(inputs, **bodies):
    rows(inputs, **{name: partial(Calls, body) for name, body in bodies.items()})


def losses(inputs, **makers):
    """The last input is a label. Some of Paddle's losses give it no gradient, so it is detached."""

    def call(loss, *inputs):
        return loss(*inputs[:-1], inputs[-1].detach())

    rows(inputs, **{name: lambda make=make: Calls(call, make()) for name, make in makers.items()})


def named(names):
    return {name: getattr(nn, name) for name in names.split()}


def in_place(x, y):
    z = x * y
    before = z + 1
    return before, z.add_(y), F.relu_(x - y), paddle._C_ops.tanh_(x + y)


def stopped(x, y):
    z = paddle.exp(x)
    z.stop_gradient = True
    with paddle.no_grad():
        frozen = x * y
    return z * x + frozen * y


def two_steps(cell, x):
    _, state = cell(x)
    return cell(x, state)[1]


vector, signal, image, volume = real("n", 6), real("n", 4, "w"), real("n", 4, "h", "w"), real("n", 4, "d", "h", "w")
sequence, classes = real("n", "t", 6), index("n", into=6)
signs = Input(("n", 6), lambda rng, shape, sizes: rng.choice([-1.0, 1.0], shape))

rows(
    [real("n", 6, low=-7, high=7)],
    **named("CELU ELU GELU Hardshrink Hardsigmoid Hardswish Hardtanh LeakyReLU LogSigmoid LogSoftmax Mish PReLU ReLU"),
    **named("ReLU6 RReLU SELU Sigmoid Silu Softmax Softplus Softshrink Softsign Swish Tanh Tanhshrink ThresholdedReLU"),
    **named("GLU Dropout AlphaDropout Flatten Identity"),
    gelu_tanh=lambda: nn.GELU(approximate=True),
    downscaled_dropout=lambda: nn.Dropout(0.25, mode="downscale_in_infer"),
    Linear=lambda: nn.Linear(6, 3),
    Unflatten=lambda: nn.Unflatten(1, [2, 3]),
    SimpleRNNCell=lambda: Calls(two_steps, nn.SimpleRNNCell(6, 5)),
    LSTMCell=lambda: Calls(two_steps, nn.LSTMCell(6, 5)),
    GRUCell=lambda: Calls(two_steps, nn.GRUCell(6, 5)),
)
rows(
    [signal],
    Conv1D=lambda: nn.Conv1D(4, 3, 3, stride=2, padding=1),
    Conv1DTranspose=lambda: nn.Conv1DTranspose(4, 3, 3, 2),
    MaxPool1D=lambda: nn.MaxPool1D(2),
    AvgPool1D=lambda: nn.AvgPool1D(3, 2, 1),
    AdaptiveAvgPool1D=lambda: nn.AdaptiveAvgPool1D(4),
    AdaptiveMaxPool1D=lambda: nn.AdaptiveMaxPool1D(4),
    BatchNorm1D=lambda: nn.BatchNorm1D(4),
    InstanceNorm1D=lambda: nn.InstanceNorm1D(4),
)
rows(
    [image],
    Conv2D=lambda: nn.Conv2D(4, 3, (2, 3), stride=(2, 1), padding=[0, 1, 2, 1], dilation=(1, 2)),
    conv_groups=lambda: nn.Conv2D(4, 6, 3, groups=2),
    conv_depthwise=lambda: nn.Conv2D(4, 8, 3, padding=1, groups=4),
    conv_same=lambda: nn.Conv2D(4, 3, 3, stride=2, padding="SAME"),
    conv_reflect=lambda: nn.Conv2D(4, 3, 3, padding=1, padding_mode="reflect"),
    Conv2DTranspose=lambda: nn.Conv2DTranspose(4, 3, 3, 2, padding=1, output_padding=1),
    transposed_groups=lambda: nn.Conv2DTranspose(4, 6, 2, groups=2, dilation=2),
    transposed_depthwise=lambda: nn.Conv2DTranspose(4, 4, 3, 2, groups=4),
    transposed_same=lambda: nn.Conv2DTranspose(4, 3, 3, 2, padding="SAME"),
    MaxPool2D=lambda: nn.MaxPool2D(3, 2, 1),
    max_pool_ceil=lambda: nn.MaxPool2D(2, ceil_mode=True),
    max_pool_same=lambda: nn.MaxPool2D(3, 2, "SAME"),
    max_pool_index=lambda: nn.MaxPool2D(3, 2, 1, return_mask=True),
    AvgPool2D=lambda: nn.AvgPool2D(3, 2, 1),
    avg_pool_ceil=lambda: nn.AvgPool2D(3, 2, 1, ceil_mode=True),
    avg_pool_inclusive=lambda: nn.AvgPool2D(3, 2, 1, ceil_mode=True, exclusive=False),
    avg_pool_divisor=lambda: nn.AvgPool2D(2, divisor_override=3),
    global_pool=lambda: nn.AdaptiveAvgPool2D(1),
    AdaptiveAvgPool2D=lambda: nn.AdaptiveAvgPool2D((3, 4)),
    AdaptiveMaxPool2D=lambda: nn.AdaptiveMaxPool2D(3, return_mask=True),
    BatchNorm2D=lambda: nn.BatchNorm2D(4),
    BatchNorm=lambda: nn.BatchNorm(4, act="relu"),
    InstanceNorm2D=lambda: nn.InstanceNorm2D(4),
    GroupNorm=lambda: nn.GroupNorm(2, 4),
    channel_prelu=lambda: nn.PReLU(4),
    Softmax2D=nn.Softmax2D,
    Dropout2D=nn.Dropout2D,
    Unfold=lambda: nn.Unfold(2, paddings=1),
    ZeroPad2D=lambda: nn.ZeroPad2D([1, 0, 2, 1]),
    Upsample=lambda: nn.Upsample(scale_factor=2, mode="bilinear"),
)
rows(
    [real("n", "h", "w", 4)],
    conv_nhwc=lambda: nn.Conv2D(4, 3, 3, padding=1, data_format="NHWC"),
    transposed_nhwc=lambda: nn.Conv2DTranspose(4, 3, 3, 2, data_format="NHWC"),
    max_pool_nhwc=lambda: nn.MaxPool2D(2, data_format="NHWC"),
    adaptive_pool_nhwc=lambda: nn.AdaptiveAvgPool2D(2, data_format="NHWC"),
    batch_norm_nhwc=lambda: nn.BatchNorm2D(4, data_format="NHWC"),
    group_norm_nhwc=lambda: nn.GroupNorm(2, 4, data_format="NHWC"),
)
rows(
    [volume],
    Conv3D=lambda: nn.Conv3D(4, 2, 2, stride=(1, 2, 1), padding=1, groups=2),
    Conv3DTranspose=lambda: nn.Conv3DTranspose(4, 3, 2, stride=2),
    MaxPool3D=lambda: nn.MaxPool3D(2, return_mask=True),
    AvgPool3D=lambda: nn.AvgPool3D(2, padding=1),
    AdaptiveAvgPool3D=lambda: nn.AdaptiveAvgPool3D(3),
    AdaptiveMaxPool3D=lambda: nn.AdaptiveMaxPool3D(2),
    BatchNorm3D=lambda: nn.BatchNorm3D(4),
)
rows([real("n", 4, 5, 5)], LocalResponseNorm=lambda: nn.LocalResponseNorm(3, alpha=0.5))
rows([real(2, 4, 9)], Fold=lambda: nn.Fold([4, 4], 2))
rows([index("n", "t", into=5)], Embedding=lambda: nn.Embedding(5, 3, padding_idx=1))
rows(
    [sequence],
    LayerNorm=lambda: nn.LayerNorm(6),
    MultiHeadAttention=lambda: nn.MultiHeadAttention(6, 2),
    encoder=lambda: nn.TransformerEncoderLayer(6, 2, 8, activation="gelu", normalize_before=True),
)
rows([sequence, real("n", "d", 6)], Transformer=lambda: nn.Transformer(6, 2, 1, 1, 8))
rows(
    [sequence, mask("n", 1, "t", "t")],
    masked_attention=lambda: Calls(lambda attend, x, mask: attend(x, attn_mask=mask), nn.MultiHeadAttention(6, 2)),
)
functions([real("n", "t", 2, 4)], causal=lambda x: F.scaled_dot_product_attention(x, x, x, is_causal=True))

rows(
    [vector, vector],
    **named("L1Loss MSELoss SmoothL1Loss CosineSimilarity PairwiseDistance PoissonNLLLoss"),
    huber=lambda: nn.SmoothL1Loss("sum", delta=0.5),
)
rows([real(2, 6), real(2, 4)], Bilinear=lambda: nn.Bilinear(6, 4, 3))
rows([vector] * 3, **named("TripletMarginLoss TripletMarginWithDistanceLoss"))
rows([vector, vector, positive("n", 6)], **named("GaussianNLLLoss"))
losses([vector, signs], **named("SoftMarginLoss HingeEmbeddingLoss"))
losses([vector, vector, signs], **named("MarginRankingLoss"))
losses([vector, vector, Input(("n",), signs.draw, "int64")], **named("CosineEmbeddingLoss"))
losses([probability("n", 6)] * 2, **named("BCELoss"))
losses([probability("n", 1)] * 2, log_loss=lambda: Calls(F.log_loss))
losses(
    [vector, probability("n", 6)],
    **named("BCEWithLogitsLoss KLDivLoss MultiLabelSoftMarginLoss"),
    pos_weight=lambda: Calls(lambda x, y: F.binary_cross_entropy_with_logits(x, y, pos_weight=paddle.arange(6.0))),
    kl_of_logs=lambda: nn.KLDivLoss("sum", log_target=True),
    focal=lambda: Calls(F.sigmoid_focal_loss),
    soft_labels=lambda: Calls(lambda x, y: F.cross_entropy(x, y / y.sum(1, keepdim=True), soft_label=True)),
)
rows(
    [vector, classes],
    **named("CrossEntropyLoss NLLLoss MultiMarginLoss"),
    ignored_class=lambda: nn.CrossEntropyLoss(ignore_index=3),
    weighted_classes=lambda: nn.CrossEntropyLoss(paddle.arange(1.0, 7.0)),
    smoothed_labels=lambda: nn.CrossEntropyLoss(label_smoothing=0.1),
    weighted_nll=lambda: nn.NLLLoss(paddle.arange(1.0, 7.0), ignore_index=3),
)
rows([image, index("n", "h", "w", into=4)], nll_of_pixels=lambda: nn.NLLLoss(reduction="none"))

functions(
    [vector, vector],
    detach=lambda x, y: x.detach() * y + (x * y).detach() * x,
    stop_gradient=stopped,
    in_place=in_place,
    lerp=lambda x, y: paddle.lerp(x, y, 0.3),
    heaviside=lambda x, y: paddle.heaviside(F.relu(x), y),
    scale=lambda x, y: paddle.scale(x, 3, 1, bias_after_scale=False) - y,
)
functions(
    [real("n", 6, low=-0.9, high=0.9)],
    special=lambda x: [f(x) for f in (paddle.sinh, paddle.cosh, paddle.asin, paddle.acos, paddle.asinh, paddle.atanh)],
    acosh=lambda x: paddle.acosh(x + 2),
    stanh=paddle.stanh,
    squared_l2_norm=paddle._C_ops.squared_l2_norm,
    label_smooth=F.label_smooth,
    normalize=F.normalize,
)
