"""Random numbers as a hash of seed, step and position.

`keras.random` differs by backend. On torch it reads its seed back from the device, breaks the
compiled graph, and gives seed 1 the stream of seed 0 one step later.
"""

import math

from keras import ops

from keras_dataio.layers.functional.tensors import Size, Tensor, real

Interval = tuple[float, float]

_TRIES = 10
WINDOW_DRAWS = 2 * _TRIES + 2


def uniform(seed: Tensor, step: Tensor, count: Tensor) -> Tensor:
    """`count` float32 numbers in [0, 1). `seed` and `step` are int32 scalars."""
    positions = _scramble(ops.arange(count, dtype="int32") * 0x61C88647 + seed)
    bits = _scramble(positions + step * 0x2545F491)
    return real(bits & 0xFFFFFF) * 2.0**-24


def _scramble(bits: Tensor) -> Tensor:
    """A bijection of int32, with the constants of Chris Wellons's lowbias32. Products wrap."""
    for shift, factor in ((16, 0x7FEB352D), (15, 0x846CA68B - 2**32)):
        bits = _fold(bits, shift) * factor
    return _fold(bits, 16)


def _fold(bits: Tensor, shift: int) -> Tensor:
    # The mask clears the copies of the sign bit. Torch has no uint32.
    return bits ^ (ops.right_shift(bits, shift) & (2 ** (32 - shift) - 1))


def between(draws: Tensor, interval: Interval) -> Tensor:
    """Spreads uniform draws over an interval."""
    low, high = interval
    return draws * (high - low) + low


def below(draws: Tensor, count: Tensor) -> Tensor:
    """Turns uniform draws into integers from 0 to `count` - 1."""
    # A draw is at most 1 - 2⁻²⁴, so the product cannot be rounded up to `count`.
    return ops.cast(draws * real(count), "int32")


def symmetric_beta(u: Tensor, v: Tensor, alpha: float) -> Tensor:
    """Turns two uniform draws into one from Beta(alpha, alpha).

    TensorFlow's XLA has no gamma sampler. This is exact without one: the polar method gives a
    Student t with 2 * alpha degrees of freedom, which maps one to one onto the symmetric beta.
    """
    radius = ops.power(1.0 - u, 1.0 / alpha)
    cosine = ops.cos(2.0 * math.pi * v)
    spread = ops.sqrt((1.0 - radius) / (radius + (1.0 - radius) * cosine * cosine + 1e-30))
    return ops.clip(0.5 + 0.5 * cosine * spread, 0, 1.0)


def window(draws: Tensor, size: Size, area: Interval, ratio: Interval) -> tuple[Tensor, ...]:
    """The top, left, height and width of a rectangle inside each image, in whole pixels.

    It is the first of ten tries that fits, each with a uniform share of the `area` and a
    log-uniform `ratio` of width to height. If none does, it is the largest that is allowed.
    """
    full_height, full_width = map(real, size)
    pixels = between(draws[:, :_TRIES], area) * (full_height * full_width)
    logs = (math.log(ratio[0]), math.log(ratio[1]))
    ratios = ops.exp(between(draws[:, _TRIES : 2 * _TRIES], logs))
    nearest = ops.clip(ops.ones_like(draws[:, :1]) * (full_width / full_height), *ratio)
    largest = ops.minimum(full_height**2 * nearest, full_width**2 / nearest)
    pixels = ops.concatenate([pixels, ops.minimum(largest, area[1] * full_height * full_width)], 1)
    ratios = ops.concatenate([ratios, nearest], 1)

    heights, widths = (
        ops.maximum(ops.round(ops.sqrt(square)), 1.0)
        for square in (pixels / ratios, pixels * ratios)
    )
    fits = (heights <= full_height) & (widths <= full_width)
    first = ops.argmax(ops.cast(fits, "int32"), axis=1)[:, None]
    height, width = (
        ops.cast(ops.take_along_axis(sides, first, axis=1)[:, 0], "int32")
        for sides in (heights, widths)
    )
    top = below(draws[:, -2], size[0] - height + 1)
    left = below(draws[:, -1], size[1] - width + 1)
    return top, left, height, width
