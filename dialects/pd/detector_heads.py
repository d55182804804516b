"""What ends a detector: the choice of the boxes that it reports, or in training its loss."""

import math
from collections.abc import Sequence

from ..core.dtypes import INT32, INT64
from ..core.handler import current
from ..core.op import op
from ..core.params import Indices, Ints
from ..core.tensor import Tensor
from ..errors import Error, need
from ..shapes.dims import Dim, largest, smallest
from . import reduction
from .activation import log1p_exp, sigmoid
from .arithmetic import maximum, minimum
from .constraints import require_equal, require_rank, require_shape
from .control import emit_scan
from .detection import image_of_each_box, suppress
from .indexing import from_front_only, index_select, nonzero, put_along_axis, take_along_axis
from .logic import where
from .movement import concat, expand, meshgrid, move_axis, stack
from .ordering import argmax, argsort, topk
from .ranges import positions
from .sources import assign_value, full
from .unary import exp, log


def overlaps(a: Tensor, b: Tensor, one: int = 0) -> Tensor:
    """The intersection over the union of boxes, which broadcast. `one` is added to each side."""

    def area(low: Tensor, high: Tensor) -> Tensor:
        sides = high - low
        return where(reduction.all(sides >= 0, -1), (sides[..., 0] + one) * (sides[..., 1] + one), 0)

    shared = area(maximum(a[..., :2], b[..., :2]), minimum(a[..., 2:], b[..., 2:]))
    union = area(a[..., :2], a[..., 2:]) + area(b[..., :2], b[..., 2:]) - shared
    return shared / where(union > 0, union, 1)


def _best_of_each_class(scores: Tensor, threshold: float, top_k: int, background: int) -> tuple[Tensor, Tensor, Tensor]:
    """Of scores `[images, classes, boxes]`: the best in order, their boxes' indices, and which are above `threshold`.

    There are only as many as the fullest class has, since most boxes of a detector score next to nothing.
    """
    passes = (scores > threshold) & (positions(scores.shape[1], 1, 3) != background)
    count: Dim = largest(current().elements(reduction.max(passes.sum(-1)))[0], 0)
    if top_k > -1:
        count = smallest(count, top_k)
    order = topk(where(passes, scores, -math.inf), smallest(count, scores.shape[2]))[1]
    return take_along_axis(scores, order, 2), order, take_along_axis(passes, order, 2)


def _rows(table: Tensor, rows: Tensor) -> Tensor:
    """The boxes that `rows` names, counting all those in `table`."""
    boxes = table.reshape([math.prod(table.shape[:-1]), require_equal(table.shape[-1], 4)])
    return index_select(boxes, rows.reshape([rows.size])).reshape([*rows.shape, 4])


def _by_image(x: Tensor) -> Tensor:
    return x.reshape([x.shape[0], x.shape[1] * x.shape[2]])


def _ranking(scores: Tensor, kept: Tensor) -> Tensor:
    """For each image, the order of the boxes of all its classes: those that are kept first, from the best."""
    return argsort(_by_image(where(kept, scores, -math.inf)), 1, descending=True)[1]


def _detections(
    table: Tensor, rows: Tensor, scores: Tensor, kept: Tensor, order: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """List the boxes that are kept: class by class, or else in the `order` that each image has."""
    labels = expand(positions(scores.shape[1], 1, 3), scores.shape)
    columns = [_by_image(each) for each in (labels, scores, rows, kept)]
    if order is not None:
        columns = [take_along_axis(each, order, 1) for each in columns]
    *columns, kept = columns
    places = nonzero(kept.reshape([kept.size]))[:, 0]
    labels, scores, rows = (index_select(each.reshape([each.size]), places) for each in columns)
    out = concat([labels.astype(scores.dtype)[:, None], scores[:, None], _rows(table, rows)], 1)
    return out, rows.astype(INT32)[:, None], kept.sum(1).astype(INT32)


@op(results=["out", "index", "counts"])
def multiclass_nms3(
    bboxes: Tensor,
    scores: Tensor,
    rois_num: Indices | None,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float = 0.3,
    normalized: bool = True,
    nms_eta: float = 1.0,
    background_label: int = 0,
) -> tuple[Tensor, Tensor, Tensor]:
    """`suppress` among the `nms_top_k` best boxes of each class, and then the `keep_top_k` best of each image.

    It gives a row `[class, score, *box]` for each, its index among all boxes, and each image's count. The inputs are
    `[images, boxes, 4]` and `[images, classes, boxes]`; or `[boxes, classes, 4]`, `[boxes, classes]` and `rois_num`.
    """
    require_rank(scores, 2, 3)
    has_box_per_class = scores.ndim == 2
    if has_box_per_class:
        if rois_num is None:
            raise Error("scores of rank 2 need rois_num")
        require_shape(bboxes, [*scores.shape, 4])
        belongs = image_of_each_box(rois_num, scores.shape[0]) == positions(rois_num.size, 0, 3)
        scores = where(belongs, scores.T, -math.inf)
    else:
        require_shape(bboxes, [scores.shape[0], scores.shape[2], 4])
    images, classes, count = scores.shape
    scores, order, passes = _best_of_each_class(scores, score_threshold, nms_top_k, background_label)
    if has_box_per_class:
        rows = order * classes + positions(classes, 1, 3)
    else:
        rows = order + positions(images, 0, 3) * count
    kept = suppress(_rows(bboxes, rows), passes, nms_threshold, nms_eta, not normalized)
    if has_box_per_class:  # for which Paddle lists a class's boxes by their index
        by_index = argsort(order)[1]
        rows, scores, kept = (take_along_axis(each, by_index, 2) for each in (rows, scores, kept))
    if keep_top_k > -1:
        kept = kept & (argsort(_ranking(scores, kept), 1)[1] < keep_top_k).reshape(kept.shape)
    return _detections(bboxes, rows, scores, kept)


@op(results=["out", "index", "counts"])
def matrix_nms(
    bboxes: Tensor,
    scores: Tensor,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    post_threshold: float = 0.0,
    use_gaussian: bool = False,
    gaussian_sigma: float = 2.0,
    background_label: int = 0,
    normalized: bool = True,
) -> tuple[Tensor, Tensor, Tensor]:
    """As `multiclass_nms3`, but a box that overlaps a better one only loses some of its score. The best come first.

    It loses less if the better one is itself overlapped, and is dropped at or below `post_threshold`.
    """
    require_rank(scores, 3)
    images, classes, count = scores.shape
    require_shape(bboxes, [images, count, 4])
    scores, order, passes = _best_of_each_class(scores, score_threshold, nms_top_k, background_label)
    rows = order + positions(images, 0, 3) * count
    best = rows.shape[2]

    def decays(values: Sequence[Tensor]) -> list[Tensor]:
        (boxes,) = values
        is_better = positions(best) < positions(best, 0, 2)
        overlap = where(is_better, overlaps(boxes[:, None], boxes, int(not normalized)), 0)
        worst = reduction.max(overlap, 1)
        if use_gaussian:
            decay = exp((worst * worst - overlap * overlap) * gaussian_sigma)
        else:
            is_better = is_better & (worst < 1)
            decay = (1 - overlap) / where(worst < 1, 1 - worst, 1)
        return [reduction.min(where(is_better, decay, 1), 1)]

    # One class at a time, since each takes a square of overlaps.
    (decay,) = emit_scan(decays, [], [_rows(bboxes, rows).reshape([images * classes, best, 4])])
    scores = scores * decay.reshape(scores.shape)
    kept = passes & (scores > post_threshold)
    ranking = _ranking(scores, kept)
    if keep_top_k > -1:
        ranking = ranking[:, :keep_top_k]
    return _detections(bboxes, rows, scores, kept, ranking)


def _around(centres: Tensor | float, sides: Tensor) -> Tensor:
    return concat([centres - sides / 2, centres + sides / 2], -1)


def _cross_entropy(logits: Tensor, targets: Tensor | float) -> Tensor:
    return log1p_exp(logits) - logits * targets


@op(results=["out", "objectness_mask", "gt_match_mask"])
def yolo_loss(
    x: Tensor,
    gt_box: Tensor,
    gt_label: Indices,
    gt_score: Tensor | None = None,
    anchors: Ints = (),
    anchor_mask: Ints = (),
    class_num: int = 1,
    ignore_thresh: float = 0.7,
    downsample_ratio: int = 32,
    use_label_smooth: bool = True,
    scale_x_y: float = 1.0,
) -> tuple[Tensor, Tensor, Tensor]:
    """YOLOv3's loss for each image, from one head.

    A true box, `[x, y, width, height]` in fractions of the image, trains the anchor that is most like it, in its cell,
    if that anchor is in `anchor_mask`. The other predictions learn that they hold nothing, unless they overlap a true
    box by more than `ignore_thresh`. As in Paddle, the grid is taken to be square.
    """
    require_rank(x, 4)
    need(anchor_mask and all(0 <= each < len(anchors) // 2 for each in anchor_mask), "anchor_mask must name anchors")
    images, _, height, width = x.shape
    own = len(anchor_mask)
    truths = require_shape(gt_box, [images, *gt_label.shape[1:], 4])[1]
    head = move_axis(x.reshape([images, own, 5 + class_num, height, width]), 2, -1)
    centres = gt_box[..., :2]
    is_valid = reduction.all(gt_box[..., 2:] >= 1e-6, -1)
    sides = where(is_valid[..., None], gt_box[..., 2:], 1)
    priors = assign_value([len(anchors) // 2, 2], x.dtype, anchors) / (downsample_ratio * height)

    # Which predictions are near enough to a true box to be left alone.
    corners = stack(meshgrid([positions(height), positions(width)])[::-1], -1).astype(x.dtype)
    own_anchors = assign_value([own], INT64, anchor_mask)
    predicted = _around(
        (corners + sigmoid(head[..., :2]) * scale_x_y - 0.5 * (scale_x_y - 1)) / height,
        exp(head[..., 2:4]) * index_select(priors, own_anchors)[:, None, None],
    ).reshape([images, own * height * width, 1, 4])
    is_near = is_valid[:, None] & (overlaps(predicted, _around(centres, sides)[:, None]) > ignore_thresh)
    objectness = -reduction.any(is_near, -1).astype(x.dtype)

    # The prediction that answers for each true box.
    anchor = argmax(overlaps(_around(0, sides)[:, :, None], _around(0, priors)), -1)
    matches = is_valid[..., None] & (anchor[..., None] == own_anchors)
    is_own = reduction.any(matches, -1)
    slot = argmax(matches.astype(INT32), -1)
    cell = where(is_own[..., None], centres * current().sizes((width, height)).astype(x.dtype), 0).astype(INT64)
    place = from_front_only((slot * height + cell[..., 1]) * width + cell[..., 0])
    head = head.reshape([images, own * height * width, 5 + class_num])
    answer = take_along_axis(head, expand(place[..., None], [images, truths, 5 + class_num]), 1)

    score = full([images, truths], 1, x.dtype) if gt_score is None else gt_score
    growth = log(sides / index_select(priors, anchor.reshape([anchor.size])).reshape(sides.shape))
    misplaced = _cross_entropy(answer[..., :2], centres * height - cell.astype(x.dtype)) + abs(
        answer[..., 2:4] - growth
    )
    smoothing = min(1 / class_num, 1 / 40) if use_label_smooth else 0
    is_label = gt_label.astype(INT64)[..., None] == positions(class_num)
    mislabelled = _cross_entropy(answer[..., 5:], where(is_label, full([], 1 - smoothing, x.dtype), smoothing))
    of_boxes = (misplaced.sum(-1) * (2 - sides[..., 0] * sides[..., 1]) + mislabelled.sum(-1)) * score

    # Boxes of other heads write to one more place, which is then dropped.
    spare = concat([objectness, full([images, 1], 0, x.dtype)], 1)
    objectness = put_along_axis(spare, where(is_own, place, -1), score, 1)[:, :-1].reshape(objectness.shape)
    logits = head[..., 4]
    of_cells = where(objectness > 1e-5, log1p_exp(-logits) * objectness, where(objectness > -0.5, log1p_exp(logits), 0))
    loss = where(is_own, of_boxes, 0).sum(1) + of_cells.sum(1)
    return loss, objectness.reshape([images, own, height, width]), where(is_own, slot, -1).astype(INT32)
