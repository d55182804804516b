"""Single layers that memory bounds, beside eager torch in both of its layouts. Needs torch."""

import timing  # isort: skip
import numpy as np
import torch
import torch.nn.functional as F

import xdsl_paddle as pdx
from xdsl_paddle import ops

torch.set_num_threads(timing.THREADS)
RNG = np.random.default_rng(0)
IMAGES = (4, 64, 112, 112)
ODD_IMAGES = (8, 128, 57, 61)

# Ours, torch's, and the shapes of the arguments
WITH_GRADIENT = {
    "max pooling, 3 by 3": (
        lambda x: ops.pool2d(x, [3, 3], [2, 2], [1, 1]),
        lambda x: F.max_pool2d(x, 3, 2, 1),
        [IMAGES],
    ),
    "max pooling, 13 by 13": (
        lambda x: ops.pool2d(x, [13, 13], [1, 1], [6, 6]),
        lambda x: F.max_pool2d(x, 13, 1, 6),
        [(4, 256, 20, 21)],
    ),
    "average pooling, 2 by 2": (
        lambda x: ops.pool2d(x, [2, 2], [2, 2], pooling_type="avg"),
        lambda x: F.avg_pool2d(x, 2),
        [IMAGES],
    ),
    "adaptive average pooling": (
        lambda x: ops.pool2d(x, [7, 7], pooling_type="avg", adaptive=True),
        lambda x: F.adaptive_avg_pool2d(x, 7),
        [ODD_IMAGES],
    ),
    "adaptive max pooling": (
        lambda x: ops.pool2d(x, [7, 7], adaptive=True),
        lambda x: F.adaptive_max_pool2d(x, 7),
        [ODD_IMAGES],
    ),
    "bilinear resizing by 2": (
        lambda x: ops.bilinear_interp(x, scale=[2.0, 2.0], align_corners=False, align_mode=0),
        lambda x: F.interpolate(x, scale_factor=2, mode="bilinear"),
        [(4, 64, 57, 61)],
    ),
    "sampling on a grid": (
        ops.grid_sample,
        lambda x, grid: F.grid_sample(x, grid, align_corners=True),
        [(16, 32, 40, 40), (16, 300, 4, 2)],
    ),
    "the top 13 of each row": (lambda x: ops.topk(x, 13)[0], lambda x: x.topk(13)[0], [(8, 1, 30, 8400)]),
}
FORWARD = {
    "a gate, then a convolution": (
        lambda x, gate, w: ops.conv2d(x * gate, w),
        lambda x, gate, w: F.conv2d(x * gate, w),
        [(8, 144, 56, 56), (8, 144, 1, 1), (24, 144, 1, 1)],
    ),
    "a convolution, then a mean": (
        lambda x, w: ops.relu(ops.conv2d(x, w)).mean([2, 3]),
        lambda x, w: F.relu(F.conv2d(x, w)).mean((2, 3)),
        [(8, 32, 56, 56), (256, 32, 1, 1)],
    ),
}


def specs_for(shapes):
    """The batch and the plane of the first argument are dynamic."""
    (batch, channels, *_), *others = shapes
    rest = [["b" if shape[0] == batch else shape[0], *shape[1:]] for shape in others]
    return [pdx.InputSpec(shape) for shape in (["b", channels, "h", "w"], *rest)]


def in_torch(function, arrays, layout, cotangent):
    tensors = [torch.tensor(array).to(memory_format=layout) for array in arrays]
    if cotangent is None:
        return lambda: function(*tensors)
    x = tensors[0].requires_grad_()
    g = torch.tensor(cotangent).to(memory_format=layout)
    return lambda: torch.autograd.grad(function(*tensors), x, g)[0]


def race(ours, theirs, shapes, with_gradient):
    arrays = [RNG.standard_normal(shape, "float32") for shape in shapes]
    program = pdx.trace(ours, specs_for(shapes))
    if with_gradient:
        cotangent = RNG.standard_normal(theirs(*map(torch.tensor, arrays)).shape, "float32")
        fast = pdx.compile(pdx.vjp(program, "x0"))
        contestants = {"ours": lambda: fast(*arrays, cotangent)[1]}
    else:
        cotangent = None
        fast = pdx.compile(program)
        contestants = {"ours": lambda: fast(*arrays)}
    contestants["torch"] = in_torch(theirs, arrays, torch.contiguous_format, cotangent)
    contestants["channels last"] = in_torch(theirs, arrays, torch.channels_last, cotangent)
    np.testing.assert_allclose(contestants["ours"](), contestants["torch"](), atol=1e-3)
    return timing.interleaved(contestants)


print(timing.machine())
print(f"{'ms':28}{'ours':>8}{'torch':>8}{'channels last':>15}")
for name, layer in (WITH_GRADIENT | FORWARD).items():
    ours, first, last = (seconds * 1e3 for seconds in race(*layer, name in WITH_GRADIENT).values())
    print(f"{name:28}{ours:8.1f}{first:8.1f}{last:15.1f}")
