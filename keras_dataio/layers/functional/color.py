"""Changes to float32 images with black at 0. An amount is one number for each image.

Nothing is clipped. A factor of 1 changes nothing.
"""

from keras import ops

from keras_dataio.layers.functional.tensors import (
    Tensor,
    as_lines,
    cast_like,
    per_image,
    real,
    unfused,
)


def brightness(images: Tensor, factor: Tensor) -> Tensor:
    """Scales each value's distance from black."""
    return images * per_image(factor, images)


def saturation(images: Tensor, factor: Tensor) -> Tensor:
    """Scales each pixel's distance from its own grey."""
    return blend(grey(images), images, factor)


def contrast(images: Tensor, factor: Tensor) -> Tensor:
    """Scales each value's distance from the mean grey of its image."""
    return blend(mean_grey(images), images, factor)


def hue(images: Tensor, turns: Tensor) -> Tensor:
    """Turns the colour wheel of HSV, from red towards green."""
    if images.shape[-1] == 1:
        return images
    red, green, blue = _channels(images)
    value = ops.maximum(ops.maximum(red, green), blue)
    chroma = value - ops.minimum(ops.minimum(red, green), blue)
    rest = ops.where(green >= blue, blue - red + 2.0 * chroma, red - green + 4.0 * chroma)
    sixths = ops.where(red >= value, green - blue, rest) / ops.maximum(chroma, 1e-12)
    # A channel is at its lowest within a sixth of the opposite hue, and at its highest from two.
    opposite = ops.arange(3, dtype="float32") * 2.0 + 3.0 - 6.0 * per_image(turns, images)
    distance = sixths - opposite
    distance = ops.abs(distance - 6.0 * ops.round(distance / 6.0))
    return value - chroma * ops.clip(2.0 - distance, 0, 1.0)


def sharpness(images: Tensor, factor: Tensor) -> Tensor:
    """Scales each value's distance from a 3x3 blur, in whole numbers. The border stays as it is.

    The blur weighs the centre 5 and its neighbours 1. Takes any dtype.
    """
    _, height, width, step = ops.shape(images)
    lines = as_lines(images)
    # Any values will do. `ops.pad` numbers each call, so `torch.compile` would compile each anew.
    padded = ops.concatenate([lines[:, :1], lines, lines[:, :1]], axis=1)
    padded = ops.concatenate([padded[:, :, :step], padded, padded[:, :, :step]], axis=2)
    padded = real(unfused(padded))
    columns = padded[:, :-2] + padded[:, 1:-1] + padded[:, 2:]
    box = columns[:, :, : -2 * step] + columns[:, :, step:-step] + columns[:, :, 2 * step :]
    lines = real(lines)
    change = (lines - ops.round((box + 4.0 * lines) / 13.0)) * _interior(width * step, step)
    change = change * (per_image(factor - 1.0, lines) * _interior(height, 1)[:, None])
    return ops.reshape(lines + change, ops.shape(images))


def gaussian_blur(images: Tensor, sigma: Tensor, radius: int) -> Tensor:
    """Blurs with a kernel of 2 * `radius` + 1, mirrored at the edges. Keeps any dtype."""
    offsets = real(ops.arange(-radius, radius + 1, dtype="int32"))
    kernel = ops.exp(-0.5 * ops.square(offsets / ops.maximum(sigma, 1e-3)[:, None]))
    kernel = kernel / ops.sum(kernel, axis=1, keepdims=True)
    count, height, width, step = ops.shape(images)
    weights = [kernel[:, tap, None, None] for tap in range(2 * radius + 1)]
    padded = ops.take(images, _reflected(height, radius), axis=1)
    padded = real(as_lines(ops.take(padded, _reflected(width, radius), axis=2)))
    lines: Tensor = sum(weight * padded[:, at : at + height] for at, weight in enumerate(weights))
    lines = sum(
        weight * lines[:, :, at * step : (at + width) * step] for at, weight in enumerate(weights)
    )
    return ops.reshape(unfused(cast_like(lines, images)), (count, height, width, step))


def grey(images: Tensor) -> Tensor:
    """The luma of ITU-R BT.601, in the 16-bit weights with which float32 is exact."""
    if images.shape[-1] == 1:
        return images
    red, green, blue = _channels(images)
    return (19595.0 * red + 38470.0 * green + 7471.0 * blue) * 2.0**-16


def mean_grey(images: Tensor) -> Tensor:
    # Rows first: that sum vectorises, and leaves little to weigh.
    return ops.mean(grey(ops.mean(images, axis=1, keepdims=True)), axis=2, keepdims=True)


def blend(base: Tensor, images: Tensor, factor: Tensor) -> Tensor:
    return base + per_image(factor, images) * (images - base)


def _channels(images: Tensor) -> list[Tensor]:
    return [images[..., channel : channel + 1] for channel in range(3)]


def _interior(side: Tensor, margin: int) -> Tensor:
    places = ops.arange(side, dtype="int32")
    return real((places >= margin) & (places < side - margin))


def _reflected(side: Tensor, margin: int) -> Tensor:
    """The pixel at each place of a side with margins, as in `c b a | a b c | c b a`."""
    places = ops.mod(ops.arange(-margin, side + margin, dtype="int32"), 2 * side)
    return ops.minimum(places, 2 * side - 1 - places)
