"""Samples an image once for a whole chain of warps.

`keras.ops.image.affine_transform` does not compile on TensorFlow, and works in floats.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from keras import ops

from keras_dataio.layers.functional.affine import Affine
from keras_dataio.layers.functional.tensors import (
    Size,
    Tensor,
    cast_like,
    constant,
    fill_like,
    real,
    size_of,
    take_rows,
    unfused,
)

FILL_MODES = ("constant", "nearest", "reflect", "wrap")


Border = tuple[Tensor, float]  # Where the output shows nothing, and the value to put there.


class Warp(NamedTuple):
    """One geometric step.

    Attributes:
        affine: Which point of the input each point of the output shows.
        size: The height and width of the output.
        bilinear: Whether images need more than the nearest pixel.
        fill_mode: What lies outside the input; `None` if the step never looks there.
        fill_value: What `"constant"` fills images with.
        mask_fill: What `"constant"` fills masks with.
        shortcut: The same step without sampling, if there is such a way.
        is_mirror: Whether the output has just the edges of the input.
    """

    affine: Affine
    size: Size
    bilinear: bool = False
    fill_mode: str | None = None
    fill_value: float = 0
    mask_fill: float = 0
    shortcut: Callable[[Tensor], Tensor] | None = None
    is_mirror: bool = False

    def for_masks(self, fill: float | None = None) -> "Warp":
        return self._replace(bilinear=False, fill_value=self.mask_fill if fill is None else fill)


def resample(images: Tensor, warps: Sequence[Warp]) -> Tensor:
    """What the `warps` give one after another, less their repeated blurring. Keeps the dtype."""
    shortcuts = [warp.shortcut for warp in warps if warp.shortcut]
    if len(shortcuts) == len(warps):
        for shortcut in shortcuts:
            images = shortcut(images)
        return images

    height, width = warps[-1].size
    x = real(ops.arange(width, dtype="int32"))[None, None, :] + 0.5
    y = real(ops.arange(height, dtype="int32"))[None, :, None] + 0.5
    inputs = [size_of(images), *(warp.size for warp in warps[:-1])]
    is_bilinear = any(warp.bilinear for warp in warps)
    borders: list[Border] = []
    # Each step keeps its own border: what one cuts off, no later one brings back.
    for at, warp in reversed(list(enumerate(warps))):
        rows, columns = inputs[at]
        x, y = warp.affine.apply(x, y)
        if warp.fill_mode == "constant":
            outside = ((x < 0.0) | (x >= real(columns))) | ((y < 0.0) | (y >= real(rows)))
            borders.insert(0, (outside, warp.fill_value))
        elif warp.fill_mode:
            x, y = _fold(x, real(columns), warp.fill_mode), _fold(y, real(rows), warp.fill_mode)
        if is_bilinear and at and not warps[at - 1].is_mirror:
            x, y = _fold(x, real(columns), "nearest"), _fold(y, real(rows), "nearest")
    return (_bilinear if is_bilinear else _nearest)(images, x, y, borders)


def _fold(points: Tensor, side: Tensor, mode: str) -> Tensor:
    """Brings points that lie outside back in."""
    if mode == "nearest":
        return ops.clip(points, 0.5, side - 0.5)
    period = side if mode == "wrap" else 2.0 * side
    points = points - ops.floor(points / period) * period
    return points if mode == "wrap" else side - ops.abs(points - side)


def _nearest(images: Tensor, x: Tensor, y: Tensor, borders: Sequence[Border]) -> Tensor:
    height, width = size_of(images)
    pixels, places = _lay_out(images, _index(x, width), _index(y, height), borders)
    return _look_up(pixels, places)


def _bilinear(images: Tensor, x: Tensor, y: Tensor, borders: Sequence[Border]) -> Tensor:
    height, width = size_of(images)
    (left, rightness, across), (top, lowness, down) = _between(x, width), _between(y, height)
    pixels, places = _lay_out(images, left, top, borders)
    places = unfused(places)

    def along(starts: Tensor) -> Tensor:
        first, second = real(_look_up(pixels, starts)), real(_look_up(pixels, starts + across))
        return _lerp(first, second, rightness)

    return cast_like(_lerp(along(places), along(places + down * width), lowness), images)


def _lay_out(
    images: Tensor, columns: Tensor, rows: Tensor, borders: Sequence[Border]
) -> tuple[Tensor, Tensor]:
    """All pixels of the batch end to end, and where each pixel of the output is among them.

    Each border adds an image of its fill. Fetching that like any other pixel is twice as fast on a
    CPU as choosing afterwards.
    """
    count, height, width, *channels = ops.shape(images)
    places = (ops.arange(count, dtype="int32")[:, None, None] * height + rows) * width + columns
    if borders:
        length = height * width * (channels[0] if channels else 1)
        fills = [ops.broadcast_to(fill_like(value, images), (1, length)) for _, value in borders]
        images = unfused(ops.concatenate([ops.reshape(images, (count, length)), *fills], axis=0))
    for added, (outside, _) in enumerate(borders):
        places = ops.where(outside, (count + added) * height * width, places)
    return ops.reshape(images, (-1, *channels)), places


def _look_up(pixels: Tensor, places: Tensor) -> Tensor:
    found = take_rows(pixels, ops.reshape(places, (-1,)))
    return ops.reshape(found, (*ops.shape(places), *pixels.shape[1:]))


def _between(points: Tensor, side: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The pixel before each point, the share of the next, and the step to that: 0 if none is."""
    step = min(side - 1, 1) if isinstance(side, int) else ops.minimum(side - 1, 1)
    points = ops.clip(points - 0.5, 0, constant(real(side - 1)))
    before = ops.minimum(ops.cast(points, "int32"), side - 1 - step)
    return before, (points - real(before))[..., None], step


def _lerp(first: Tensor, second: Tensor, share: Tensor) -> Tensor:
    return first + share * (second - first)


def _index(points: Tensor, side: Tensor) -> Tensor:
    return ops.cast(ops.clip(points, 0, constant(real(side - 1))), "int32")
