"""Affine warps that compile everywhere, which `keras.ops.image.affine_transform` does not.

A transform is six numbers (a, b, c, d, e, f): the output pixel in column x and row y reads the
input at column a*x + b*y + c and row d*x + e*y + f. Each function that makes transforms takes one
float32 amount per image and returns shape [batch, 6].
"""

import math

from keras import ops

from keras_dataio.layers.base import Tensor, take_pixels


def rotation(degrees: Tensor, height: Tensor, width: Tensor) -> Tensor:
    """Turns counter-clockwise about the centre."""
    radians = degrees * (math.pi / 180.0)
    cos, sin = ops.cos(radians), ops.sin(radians)
    x, y = ops.cast(width - 1, "float32") / 2.0, ops.cast(height - 1, "float32") / 2.0
    return ops.stack([cos, -sin, x - cos * x + sin * y, sin, cos, y - sin * x - cos * y], axis=1)


def shear_x(slope: Tensor) -> Tensor:
    """Moves row y left by `slope` * y pixels."""
    return _identity_with(1, slope)


def shear_y(slope: Tensor) -> Tensor:
    """Moves column x up by `slope` * x pixels."""
    return _identity_with(3, slope)


def translation_x(pixels: Tensor) -> Tensor:
    """Moves the picture left."""
    return _identity_with(2, pixels)


def translation_y(pixels: Tensor) -> Tensor:
    """Moves the picture up."""
    return _identity_with(5, pixels)


def warp(images: Tensor, transforms: Tensor, fill: int) -> Tensor:
    """Samples each image or mask at the nearest pixel, and `fill` outside it. Keeps the dtype."""
    count, height, width = ops.shape(images)[:3]
    a, b, c, d, e, f = (transforms[:, entry, None, None] for entry in range(6))
    x = ops.cast(ops.arange(width, dtype="int32"), "float32")[None, None, :]
    y = ops.cast(ops.arange(height, dtype="int32"), "float32")[None, :, None]
    # Not `round`: it sends halves to the even side, which would comb a shift by half a pixel.
    columns = ops.cast(ops.floor(a * x + (b * y + c + 0.5)), "int32")
    rows = ops.cast(ops.floor(d * x + (e * y + f + 0.5)), "int32")
    inside = (columns >= 0) & (columns < width) & (rows >= 0) & (rows < height)

    first_row = ops.arange(count, dtype="int32")[:, None, None] * height
    indices = ops.where(inside, (first_row + rows) * width + columns, 0)
    pixels = take_pixels(images, indices, height, width)
    inside = inside[..., None] if len(images.shape) == 4 else inside
    return ops.where(inside, pixels, ops.cast(fill, images.dtype))


def _identity_with(entry: int, values: Tensor) -> Tensor:
    one, zero = ops.ones_like(values), ops.zeros_like(values)
    entries = [one, zero, zero, zero, one, zero]
    entries[entry] = values
    return ops.stack(entries, axis=1)
