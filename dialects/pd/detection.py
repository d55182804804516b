"""Anchors, box decoding and proposals, for object detection. A box is `[x1, y1, x2, y2]`."""

import math
from typing import Literal

from ..core.dtypes import BOOL, INT32, INT64
from ..core.handler import ResultType, current
from ..core.op import op, primitive
from ..core.params import Indices, Ints, Mask, Numbers, Reference
from ..core.tensor import Tensor
from ..core.traits import Exact, Library, NoGradient
from ..errors import need
from ..shapes.dims import Dim, smallest
from . import reduction
from .activation import hardtanh, sigmoid
from .arithmetic import maximum, minimum
from .constraints import require_equal, require_float, require_rank, require_shape
from .indexing import index_select, nonzero, take_along_axis
from .logic import where
from .movement import concat, expand, meshgrid, move_axis, stack
from .ordering import argsort, topk
from .ranges import positions
from .scans import cumsum
from .slicing import flip, pad
from .sources import assign_value, full, size_tensor
from .unary import exp, floor, log, log2, sqrt

MAX_GROWTH = math.log(1000 / 16)  # of a box's side over its anchor's, as in Paddle


@primitive(Library, Exact, NoGradient)
def suppress(
    boxes: Tensor, candidates: Mask, threshold: float, eta: float = 1.0, pixel_offset: bool = False
) -> Tensor | ResultType:
    """Non-maximum suppression: the candidates, in order, that overlap no earlier kept one by more than `threshold`.

    `boxes` is `[..., n, 4]`, and the overlap is intersection over union. Each kept box multiplies a threshold above
    0.5 by `eta`. With `pixel_offset`, both ends of a side count.
    """
    require_float(boxes)
    need(candidates.ndim, "it needs an axis of boxes")
    return ResultType(require_shape(boxes, [*candidates.shape, 4])[:-1], BOOL)


@op(NoGradient)
def nms(x: Tensor, threshold: float = 1.0) -> Tensor:
    """The indices of the boxes that `suppress` keeps."""
    require_rank(x, 2)
    return nonzero(suppress(x, full(x.shape[:1], True, BOOL), threshold)).reshape([-1])


def _corners(boxes: Tensor) -> tuple[Tensor, Tensor]:
    need(boxes.ndim, "it needs boxes")
    require_equal(boxes.shape[-1], 4)
    return boxes[..., :2], boxes[..., 2:]


@op(NoGradient, results=["out", "var"])
def prior_box(
    input: Reference,
    image: Reference,
    min_sizes: Numbers,
    max_sizes: Numbers = (),
    aspect_ratios: Numbers = (),
    variances: Numbers = (0.1, 0.1, 0.2, 0.2),
    flip: bool = True,
    clip: bool = True,
    step_w: float = 0.0,
    step_h: float = 0.0,
    offset: float = 0.5,
    min_max_aspect_ratios_order: bool = False,
) -> tuple[Tensor, Tensor]:
    """SSD's anchors for each pixel of `input`, as `[H, W, anchors, 4]` in fractions of `image`, and their variances."""
    require_rank(input, 4)
    require_rank(image, 4)
    need(len(max_sizes) in (0, len(min_sizes)), "max_sizes must be empty, or as long as min_sizes")
    ratios = [1.0]
    for ratio in aspect_ratios:
        if all(abs(ratio - known) >= 1e-6 for known in ratios):
            ratios.append(ratio)
            if flip:
                ratios.append(1 / ratio)
    sides: list[tuple[float, float]] = []
    for place, size in enumerate(min_sizes):
        square, *oblongs = ((size * math.sqrt(ratio), size / math.sqrt(ratio)) for ratio in ratios)
        larger = [(math.sqrt(size * most),) * 2 for most in max_sizes[place : place + 1]]
        if min_max_aspect_ratios_order:
            sides += [square, *larger, *oblongs]
        else:
            sides += [square, *oblongs, *larger]
    dtype = input.dtype
    height, width = input.shape[2:]
    extent, cells = (current().sizes(x.shape[:1:-1]).astype(dtype) for x in (image, input))
    if 0 in (step_w, step_h):
        step = extent / cells
    else:
        step = assign_value([2], dtype, [step_w, step_h])
    rows, columns = meshgrid([positions(height), positions(width)])
    centres = (stack([columns, rows], -1).astype(dtype)[:, :, None] + offset) * step
    halves = assign_value([len(sides), 2], dtype, [side / 2 for pair in sides for side in pair])
    boxes = concat([(centres - halves) / extent, (centres + halves) / extent], -1)
    if clip:
        boxes = hardtanh(boxes, 0, 1)
    return boxes, expand(assign_value([4], dtype, variances), boxes.shape)


@op(NoGradient, results=["boxes", "scores"])
def yolo_box(
    x: Tensor,
    img_size: Indices,
    anchors: Ints,
    class_num: int = 1,
    conf_thresh: float = 0.01,
    downsample_ratio: int = 32,
    clip_bbox: bool = True,
    scale_x_y: float = 1.0,
    iou_aware: bool = False,
    iou_aware_factor: float = 0.5,
) -> tuple[Tensor, Tensor]:
    """The boxes and class scores that a YOLOv3 head predicts. Both are 0 where its confidence is too low."""
    require_rank(x, 4)
    batch, _, height, width = x.shape
    count = len(anchors) // 2
    require_shape(img_size, [batch, 2])
    head = x[:, count:] if iou_aware else x
    head = move_axis(head.reshape([batch, count, 5 + class_num, height, width]), 2, -1)
    confidence = sigmoid(head[..., 4:5])
    if iou_aware:
        confidence = confidence ** (1 - iou_aware_factor) * sigmoid(x[:, :count, :, :, None]) ** iou_aware_factor
    extent = flip(img_size, 1).astype(x.dtype).reshape([batch, 1, 1, 1, 2])
    cells = current().sizes((width, height)).astype(x.dtype)
    corner = stack(meshgrid([positions(height), positions(width)])[::-1], -1).astype(x.dtype)
    centres = (corner + sigmoid(head[..., :2]) * scale_x_y - 0.5 * (scale_x_y - 1)) * extent / cells
    sides = exp(head[..., 2:4]) * assign_value([count, 1, 1, 2], x.dtype, anchors) * extent / (cells * downsample_ratio)
    low = centres - sides / 2
    high = centres + sides / 2
    if clip_bbox:
        low = maximum(low, 0)
        high = minimum(high, extent - 1)
    boxes = concat([low, high], -1)
    boxes, scores = (where(confidence < conf_thresh, 0, y) for y in (boxes, confidence * sigmoid(head[..., 5:])))
    return boxes.reshape([batch, count * height * width, 4]), scores.reshape([batch, count * height * width, class_num])


@op(NoGradient, results=["rois", "probabilities", "counts"])
def generate_proposals(
    scores: Tensor,
    bbox_deltas: Tensor,
    im_shape: Tensor,
    anchors: Tensor,
    variances: Tensor,
    pre_nms_top_n: int,
    post_nms_top_n: int,
    nms_thresh: float,
    min_size: float,
    eta: float = 1.0,
    pixel_offset: bool = True,
) -> tuple[Tensor, Tensor, Tensor]:
    """Faster R-CNN's proposals: the best anchors of each image, decoded, clipped, filtered by size and suppressed.

    It gives the boxes of all images, their scores, and each image's count. One with none gets a box of zeros.
    """
    require_rank(scores, 4)
    require_rank(bbox_deltas, 4)
    batch = scores.shape[0]
    total = math.prod(scores.shape[1:])
    one = int(pixel_offset)
    best = smallest(total, pre_nms_top_n) if pre_nms_top_n > 0 else total
    scores, order = topk(move_axis(scores, 1, -1).reshape([batch, total]), best)
    places = expand(order[..., None], [batch, best, 4])
    deltas = take_along_axis(move_axis(bbox_deltas, 1, -1).reshape([batch, total, 4]), places, 1)
    anchors, variances = (
        take_along_axis(expand(y.reshape([total, 4]), [batch, total, 4]), places, 1) for y in (anchors, variances)
    )
    low, high = _corners(anchors)
    shift, growth = _corners(deltas * variances)
    centres = low + (shift + 0.5) * (high - low + one)
    halves = exp(minimum(growth, MAX_GROWTH)) * (high - low + one) / 2
    extent = flip(im_shape, 1).reshape([batch, 1, 2])
    low, high = (maximum(minimum(corner, extent - one), 0) for corner in (centres - halves, centres + halves - one))
    fits = high - low + one >= max(min_size, 1)
    if pixel_offset:
        fits = fits & ((low + high + one) / 2 <= extent)
    kept = reduction.all(fits, -1)
    boxes = concat([low, high], -1)
    if nms_thresh > 0:
        kept = suppress(boxes, kept, nms_thresh, eta, pixel_offset)
        if post_nms_top_n > 0:
            kept = kept & (cumsum(kept, 1) <= post_nms_top_n)
    kept = concat([kept, ~reduction.any(kept, 1, keepdim=True)], 1)
    rows = pad(concat([boxes, scores[..., None]], -1), [0, 0, 0, 1, 0, 0]).reshape([kept.size, 5])
    chosen = index_select(rows, nonzero(kept.reshape([kept.size])).reshape([-1]))
    return chosen[:, :4], chosen[:, 4:], kept.sum(1).astype(INT32)


@op
def box_coder(
    prior_box: Tensor,
    prior_box_var: Tensor | None,
    target_box: Tensor,
    code_type: Literal["encode_center_size", "decode_center_size"] = "encode_center_size",
    box_normalized: bool = True,
    axis: Literal[0, 1] = 0,
    variance: Numbers = (),
) -> Tensor:
    """Boxes as the shifts of their centres and the logarithms of their sides, relative to each prior box; or back.

    Codes are `[targets, priors, 4]`, or to decode with `axis` 1 `[priors, any, 4]`, in units of the variances.
    """
    require_rank(prior_box, 2)
    need(prior_box_var is None or not variance, "it takes prior_box_var or variance, and not both")
    one = int(not box_normalized)
    units = prior_box_var
    if units is None:
        units = assign_value([1, 4], prior_box.dtype, variance or [1, 1, 1, 1])
    if code_type == "decode_center_size" and axis:
        prior_box = prior_box[:, None]
        units = units[:, None]
    low, high = _corners(prior_box)
    sides = high - low + one
    centres = low + sides / 2
    if code_type == "encode_center_size":
        require_rank(target_box, 2)
        low, high = _corners(target_box[:, None])
        return concat([((low + high) / 2 - centres) / sides, log(abs((high - low + one) / sides))], -1) / units
    require_rank(target_box, 3)
    require_equal(target_box.shape[1 - axis], prior_box.shape[0])
    shift, growth = _corners(target_box * units)
    centres = centres + shift * sides
    halves = exp(growth) * sides / 2
    return concat([centres - halves, centres + halves - one], -1)


def image_of_each_box(counts: Tensor, boxes: Dim) -> Tensor:
    """The boxes of a batch lie one image after another, and `counts` says how many each has."""
    require_rank(counts, 1)
    return (positions(boxes, 0, 2) >= cumsum(counts.astype(INT64))).sum(1)


@op(NoGradient)
def distribute_fpn_proposals(
    fpn_rois: Tensor,
    rois_num: Indices | None,
    min_level: int,
    max_level: int,
    refer_level: int,
    refer_scale: int,
    pixel_offset: bool = False,
) -> list[Tensor]:
    """Sorts boxes into the levels of a feature pyramid, by their size.

    It gives the boxes of each level, then each level's count for each image, and last where each box went.
    """
    require_rank(fpn_rois, 2)
    need(0 <= max_level - min_level < 64, "max_level must be at least min_level, and near it")
    low, high = _corners(fpn_rois)
    count = fpn_rois.shape[0]
    sides = where(high < low, 0, high - low + int(pixel_offset))
    ideal = floor(log2(sqrt(sides[:, 0] * sides[:, 1]) / refer_scale + 1e-6) + refer_level)
    level = hardtanh(ideal, min_level, max_level).astype(INT64)
    counts = size_tensor(count)[None] if rois_num is None else rois_num
    belongs = image_of_each_box(counts, count) == positions(counts.size, 0, 2)
    masks = [level == each for each in range(min_level, max_level + 1)]
    boxes = [index_select(fpn_rois, nonzero(mask).reshape([-1])) for mask in masks]
    places = argsort(argsort(level)[1])[1]
    return [*boxes, *((belongs & mask).sum(1).astype(INT32) for mask in masks), places[:, None].astype(INT32)]
