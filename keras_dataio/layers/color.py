"""Changes to pixel values.

Every function takes and returns a channels-last uint8 batch with 1 or 3 channels. Results are
clipped to 0..255 and truncated, as Pillow's are.
"""

from keras import ops

from keras_dataio.layers.base import Tensor, image_size, per_image

LEVELS = 256
WHITE = LEVELS - 1


def invert(images: Tensor) -> Tensor:
    """Turns each value v into 255 - v."""
    return _byte(WHITE) - images


def posterize(images: Tensor, bits: int) -> Tensor:
    """Keeps the highest `bits` bits of each value; 0 gives black."""
    return ops.bitwise_and(images, _byte(LEVELS - 2 ** (8 - bits)))


def solarize(images: Tensor, threshold: int) -> Tensor:
    """Inverts the values from `threshold` up; 256 changes nothing."""
    if threshold > WHITE:
        return images
    return ops.where(images >= _byte(threshold), invert(images), images)


def solarize_add(images: Tensor, amount: int) -> Tensor:
    """Adds `amount`, from 0 to 128 so that nothing overflows, to the values below 128."""
    return ops.where(images < _byte(128), images + _byte(amount), images)


def auto_contrast(images: Tensor) -> Tensor:
    """Stretches each channel to fill 0..255. A constant channel stays as it is."""
    # One axis at a time, so that the large reduction runs along whole rows and vectorises.
    low = _float(ops.min(ops.min(images, axis=1, keepdims=True), axis=2, keepdims=True))
    high = _float(ops.max(ops.max(images, axis=1, keepdims=True), axis=2, keepdims=True))
    scale = WHITE / ops.maximum(high - low, 1.0)
    # The nudge keeps a whole number that came out as 254.99998 from being truncated.
    stretched = _to_bytes((_float(images) - low) * scale + 1e-3)
    return ops.where(high > low, stretched, images)


def equalize(images: Tensor) -> Tensor:
    """Flattens the histogram of each channel, unless it has too few pixels to spread."""
    count, height, width, channels = ops.shape(images)
    # Each channel of each image has its own run of bins in one long histogram.
    runs = ops.reshape(ops.arange(count * channels, dtype="int32"), (-1, 1, 1, channels))
    bins = ops.reshape(ops.cast(images, "int32") + runs * LEVELS, (-1,))
    histogram = ops.segment_sum(ops.ones_like(bins), bins, num_segments=count * channels * LEVELS)
    histogram = ops.reshape(histogram, (-1, LEVELS))

    below = ops.cast(ops.cumsum(histogram, axis=1), "int32") - histogram
    below_highest = ops.max(ops.where(histogram > 0, below, 0), axis=1, keepdims=True)
    step = below_highest // WHITE
    table = ops.minimum((below + step // 2) // ops.maximum(step, 1), WHITE)
    table = ops.cast(ops.where(step > 0, table, ops.arange(LEVELS, dtype="int32")), "uint8")
    values = ops.take(ops.reshape(table, (-1,)), bins, axis=0)
    return ops.reshape(values, (-1, height, width, channels))


def brightness(images: Tensor, factor: float) -> Tensor:
    """Scales each value's distance from black by `factor`."""
    return _blend(0.0, images, factor)


def saturation(images: Tensor, factor: float) -> Tensor:
    """Scales each pixel's distance from its own grey by `factor`."""
    return _blend(_grey(images), images, factor)


def contrast(images: Tensor, factor: float) -> Tensor:
    """Scales each value's distance from the mean grey of its image by `factor`."""
    mean = ops.round(ops.mean(_grey(images), axis=(1, 2), keepdims=True))
    return _blend(mean, images, factor)


def sharpness(images: Tensor, factor: float) -> Tensor:
    """Scales each value's distance from a 3x3 blur by `factor`. The border stays as it is."""
    padded = _float(ops.pad(images, ((0, 0), (1, 1), (1, 1), (0, 0))))
    columns = padded[:, :-2] + padded[:, 1:-1] + padded[:, 2:]
    box = columns[:, :, :-2] + columns[:, :, 1:-1] + columns[:, :, 2:]
    blurred = ops.round((box + 4.0 * _float(images)) / 13.0)
    height, width = image_size(images)
    interior = _rectangle(images, 1, height - 1, 1, width - 1)
    return ops.where(interior, _blend(blurred, images, factor), images)


def cutout(
    images: Tensor, row: Tensor, column: Tensor, half_height: Tensor, half_width: Tensor, fill: int
) -> Tensor:
    """Fills a rectangle around each image's own `row` and `column`, cut off at the edges."""
    row, column = per_image(row, images), per_image(column, images)
    hole = _rectangle(
        images, row - half_height, row + half_height, column - half_width, column + half_width
    )
    return ops.where(hole, _byte(fill), images)


def _rectangle(images: Tensor, top: Tensor, bottom: Tensor, left: Tensor, right: Tensor) -> Tensor:
    """True from `top` and `left` up to, but not at, `bottom` and `right`."""
    height, width = image_size(images)
    y = ops.arange(height, dtype="int32")[None, :, None, None]
    x = ops.arange(width, dtype="int32")[None, None, :, None]
    return ((y >= top) & (y < bottom)) & ((x >= left) & (x < right))


def _grey(images: Tensor) -> Tensor:
    """The luma as whole float32 numbers, so that a grey pixel is exactly its own luma."""
    if images.shape[-1] == 1:
        return _float(images)
    red, green, blue = (_float(images[..., channel : channel + 1]) for channel in range(3))
    return ops.round(0.299 * red + 0.587 * green + 0.114 * blue)


def _blend(base: Tensor, images: Tensor, factor: float) -> Tensor:
    return _to_bytes(base + factor * (_float(images) - base))


def _float(values: Tensor) -> Tensor:
    return ops.cast(values, "float32")


def _to_bytes(values: Tensor) -> Tensor:
    return ops.cast(ops.clip(values, 0.0, float(WHITE)), "uint8")


def _byte(value: int) -> Tensor:
    """A constant that no backend promotes a uint8 operand for."""
    return ops.full((), value, dtype="uint8")
