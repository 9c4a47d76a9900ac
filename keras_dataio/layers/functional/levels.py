"""Changes to the 256 levels of uint8 images. An amount is one number for each image."""

from keras import ops

from keras_dataio.layers.functional.tensors import (
    Tensor,
    as_lines,
    constant,
    count_values,
    dtype_of,
    is_float,
    per_image,
    real,
    take_rows,
    unfused,
)

LEVELS = 256
WHITE = LEVELS - 1


def to_levels(images: Tensor, low: float, high: float) -> Tensor:
    """Any images as uint8, with `low` as 0 and `high` as 255."""
    if dtype_of(images) == "uint8" and (low, high) == (0, WHITE):
        return images
    return truncated((real(images) - low) * (WHITE / (high - low)) + 0.5)


def from_levels(levels: Tensor, like: Tensor, low: float, high: float) -> Tensor:
    if (low, high) != (0, WHITE):
        levels = ops.clip(
            real(levels) * ((high - low) / WHITE) + low, constant(low), constant(high)
        )
        levels = levels if is_float(like) else ops.round(levels)
    return ops.cast(levels, dtype_of(like))


def truncated(values: Tensor) -> Tensor:
    """Floats as uint8: clipped, and rounded down."""
    return ops.cast(ops.clip(values, 0, float(WHITE)), "uint8")


def invert(images: Tensor) -> Tensor:
    """Turns each value v into 255 - v."""
    return ops.bitwise_not(images)


def posterize(images: Tensor, bits: Tensor) -> Tensor:
    """Keeps the highest `bits` bits of each value; 0 gives black."""
    return images & _bytes(LEVELS + 0.5 - ops.power(2.0, 8.0 - bits), images)


def solarize(images: Tensor, threshold: Tensor) -> Tensor:
    """Inverts the values from `threshold` up; 256 changes nothing."""
    inverted = images ^ _bytes(real(threshold < LEVELS) * WHITE, images)
    return ops.where(images >= _bytes(threshold, images), inverted, images)


def solarize_add(images: Tensor, amount: Tensor) -> Tensor:
    """Adds `amount`, from 0 to 128 so that nothing overflows, to the values below 128."""
    is_dark = ops.right_shift(invert(images), 7)
    return images + is_dark * _bytes(amount, images)


def auto_contrast(images: Tensor) -> Tensor:
    """Stretches each channel to fill 0..255. A constant channel stays as it is."""
    lines, (_, _, width, channels) = as_lines(images), ops.shape(images)
    low, high = (
        real(extreme(ops.reshape(extreme(lines, axis=1), (-1, width, channels)), axis=1))
        for extreme in (ops.min, ops.max)
    )
    scale = ops.where(high > low, WHITE / ops.maximum(high - low, 1.0), 1.0)
    # The nudge keeps a whole number that came out as 254.99998 from being truncated.
    offset = 1e-3 - low * real(high > low) * scale
    scale, offset = (ops.tile(own, (1, width))[:, None] for own in (scale, offset))
    return ops.reshape(ops.cast(real(lines) * scale + offset, "uint8"), ops.shape(images))


def equalize(images: Tensor) -> Tensor:
    """Flattens the histogram of each channel, unless it has too few pixels to spread."""
    count, height, width, channels = ops.shape(images)
    # Each channel of each image has its own run of bins in one long histogram.
    runs = ops.reshape(ops.arange(count * channels, dtype="int32"), (-1, 1, 1, channels))
    bins = ops.reshape(ops.cast(images, "int32") + runs * LEVELS, (-1,))
    histogram = ops.reshape(count_values(bins, count * channels * LEVELS), (-1, LEVELS))

    below = ops.cast(ops.cumsum(histogram, axis=1), "int32") - histogram
    below_highest = ops.max(ops.where(histogram > 0, below, 0), axis=1, keepdims=True)
    step = below_highest // WHITE
    table = ops.minimum((below + step // 2) // ops.maximum(step, 1), WHITE)
    table = ops.cast(ops.where(step > 0, table, ops.arange(LEVELS, dtype="int32")), "uint8")
    values = take_rows(ops.reshape(unfused(table), (-1,)), bins)
    return ops.reshape(values, (-1, height, width, channels))


def _bytes(amounts: Tensor, images: Tensor) -> Tensor:
    return per_image(truncated(amounts), images)
