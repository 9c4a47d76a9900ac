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
    check_fill,
    dtype_of,
    filled,
    real,
    size_of,
    take_rows,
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
    count, height, width = ops.shape(images)[:3]
    indices = _row_starts(images, _index(y, height)) + _index(x, width)
    for spare, (outside, _) in enumerate(borders):
        indices = ops.where(outside, (count + spare) * height * width, indices)
    return _pixels(_with_spares(images, [value for _, value in borders]), indices)


def _with_spares(images: Tensor, values: Sequence[float]) -> Tensor:
    """Appends an image for each value, which its first pixel has.

    Fetching a fill like any pixel is twice as fast on a CPU as choosing afterwards. The scatter
    keeps XLA from turning it back into a choice.
    """
    if not values:
        return images
    for value in values:
        check_fill(value, images)
    count, *sizes = ops.shape(images)
    channels = sizes[2] if sizes[2:] else 1
    rows = ops.reshape(images, (count, sizes[0] * sizes[1] * channels))
    rows = ops.concatenate([rows, *[rows[:1]] * len(values)], axis=0)
    places = [(spare, channel) for spare in range(len(values)) for channel in range(channels)]
    fills = ops.convert_to_tensor([values[spare] for spare, _ in places], "float32")
    spares, columns = (ops.convert_to_tensor(own, "int32") for own in zip(*places, strict=True))
    indices = ops.stack([count + spares, columns], axis=1)
    rows = ops.scatter_update(rows, indices, ops.cast(fills, dtype_of(images)))
    return ops.reshape(rows, (-1, *sizes))


def _bilinear(images: Tensor, x: Tensor, y: Tensor, borders: Sequence[Border]) -> Tensor:
    height, width = size_of(images)
    left, right, rightness = _neighbours(x, width)
    upper, lower, lowness = _neighbours(y, height)

    def along(rows: Tensor) -> Tensor:
        starts = _row_starts(images, rows)
        first, second = (real(_pixels(images, starts + at)) for at in (left, right))
        return _lerp(first, second, rightness)

    result = cast_like(_lerp(along(upper), along(lower), lowness), images)
    for outside, value in borders:
        result = filled(outside, value, result)
    return result


def _neighbours(points: Tensor, side: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The pixels before and after each point, and the share of the second."""
    points = ops.clip(points - 0.5, 0, real(side - 1))
    before = ops.cast(points, "int32")
    return before, ops.minimum(before + 1, side - 1), (points - real(before))[..., None]


def _lerp(first: Tensor, second: Tensor, share: Tensor) -> Tensor:
    return first + share * (second - first)


def _index(points: Tensor, side: Tensor) -> Tensor:
    return ops.cast(ops.clip(points, 0, real(side - 1)), "int32")


def _row_starts(images: Tensor, rows: Tensor) -> Tensor:
    count, height, width = ops.shape(images)[:3]
    return (ops.arange(count, dtype="int32")[:, None, None] * height + rows) * width


def _pixels(images: Tensor, indices: Tensor) -> Tensor:
    """The pixels at `indices` into all of the batch's pixels, laid end to end."""
    channels = tuple(images.shape[3:])
    pixels = take_rows(ops.reshape(images, (-1, *channels)), ops.reshape(indices, (-1,)))
    return ops.reshape(pixels, (*ops.shape(indices), *channels))
