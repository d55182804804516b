"""The operands of a product. An axis of one may be several axes of a view, so no reshape needs a copy."""

from collections.abc import Callable, Sequence
from itertools import accumulate, islice
from math import prod
from typing import NamedTuple

from ...dialects.pd.windows import Slide
from ...dialects.shapes.dims import Dim, Shape, divide_exactly
from .views import POSITIONS, Buffer, View


class Guard(NamedTuple):
    """A coordinate in an image, for each element. Unless it is in `range(extent)`, the element is a padded 0."""

    view: View  # of positions
    extent: Dim


class Operand(NamedTuple):
    view: View
    ranks: tuple[int, ...]  # how many of the view's axes make each of the operand's
    guards: tuple[Guard, ...] = ()  # none, or one down and one across
    image: View | None = None  # all that the guards let through

    @staticmethod
    def of(view: View) -> "Operand":
        return Operand(view, (1,) * len(view.shape))

    @property
    def shape(self) -> Shape:
        sizes = iter(self.view.shape)
        return tuple(prod(islice(sizes, rank)) for rank in self.ranks)

    def in_buffer(self, buffer: Buffer) -> "Operand":
        """The same places in another buffer."""
        image = self.image and self.image._replace(buffer=buffer)
        return self._replace(view=self.view._replace(buffer=buffer), image=image)

    @property
    def memory(self) -> View:
        if self.image is None:
            return self.view
        return self.image

    @property
    def is_plain(self) -> bool:
        return not self.guards and set(self.ranks) == {1}

    def _changed(self, change: Callable[[View], View], ranks: Sequence[int]) -> "Operand":
        guards = tuple(Guard(change(view), extent) for view, extent in self.guards)
        return Operand(change(self.view), tuple(ranks), guards, self.image)

    def transposed(self, perm: Sequence[int]) -> "Operand":
        starts = [0, *accumulate(self.ranks)]
        axes = [axis for old in perm for axis in range(starts[old], starts[old + 1])]
        return self._changed(lambda view: view.transposed(axes), [self.ranks[old] for old in perm])

    @property
    def mT(self) -> "Operand":
        rank = len(self.ranks)
        return self.transposed([*range(rank - 2), rank - 1, rank - 2])

    def with_rank(self, rank: int) -> "Operand":
        """With axes of size 1 in front."""
        extra = rank - len(self.ranks)

        def padded(view: View) -> View:
            return view._replace(shape=(1,) * extra + view.shape, strides=(0,) * extra + view.strides)

        return self._changed(padded, (1,) * extra + self.ranks)

    def in_channel_groups(self, groups: Dim, size: Dim) -> "Operand":
        """`[N, groups * size, ...]` as `[N, groups, size, ...]`. Each of its axes must be one of the view's."""

        def split(view: View) -> View:
            images, _, *rest = view.shape
            image_step, channel_step, *other_steps = view.strides
            strides = image_step, size * channel_step, channel_step, *other_steps
            return view._replace(shape=(images, groups, size, *rest), strides=strides)

        return self._changed(split, (1, *self.ranks))

    def grouped(self, shape: Shape) -> "Operand | None":
        """The same elements in the same order as `shape`, if splitting and grouping the view's axes gives that.

        `[b, 6, 3, 3, h, w]` as `[b, 2, 27, h*w]` is `[b], [2], [3, 3, 3], [h, w]`.
        """
        left = [size for size in self.view.shape if size != 1]
        sizes: list[Dim] = []
        ranks: list[int] = []
        for wanted in reversed(shape):
            count = len(sizes)
            while wanted != 1 and left:
                if (rest := divide_exactly(wanted, left[-1])) is not None:
                    sizes.append(left.pop())
                    wanted = rest
                elif (rest := divide_exactly(left[-1], wanted)) is not None:
                    sizes.append(wanted)
                    left[-1] = rest
                    wanted = 1
                else:
                    return None
            if wanted != 1:
                return None
            if len(sizes) == count:
                sizes.append(1)
            ranks.append(len(sizes) - count)
        fine = tuple(reversed(sizes))
        if left or any(view.reshaped(fine) is None for view in (self.view, *(guard.view for guard in self.guards))):
            return None
        return self._changed(lambda view: view.reshaped(fine) or view, ranks[::-1])


class Windows(NamedTuple):
    """What `unfold` gives, without the copy."""

    image: View
    slides: Sequence[Slide]
    counts: Sequence[Dim]

    def operand(self) -> Operand:
        """`[N, C, kh, kw, rows, columns]`, in which windows overlap, and reach into the padding."""
        down, across = self.slides

        def windows(image: View) -> View:
            row, column = image.strides[2:]
            steps = down.dilation * row, across.dilation * column, down.stride * row, across.stride * column
            shape = *image.shape[:2], down.kernel, across.kernel, *self.counts
            offset = image.offset - down.before * row - across.before * column
            return View(image.buffer, shape, (*image.strides[:2], *steps), offset)

        guards = ()
        if any(width != 0 for slide in self.slides for width in (slide.before, slide.after)):
            coordinates = (View(POSITIONS, self.image.shape, strides) for strides in ((0, 0, 1, 0), (0, 0, 0, 1)))
            guards = tuple(map(Guard, map(windows, coordinates), self.image.shape[2:]))
        return Operand(windows(self.image), (1,) * 6, guards, self.image)
