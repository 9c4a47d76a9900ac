"""Which window of an image a crop takes: those of TensorFlow's Model Garden."""

import math
from collections.abc import Sequence

from keras_dataio.fields.visual import Frame, Size

DRAWS = 4
_ROUNDING = 1e-9


def whole(size: Size) -> Frame:
    return Frame(size, 0, 0, *size)


def central(size: Size, ratio: float, share: float) -> Frame:
    """`share` of each side of the largest centred window that is `ratio` times as wide as high."""
    exact = min(size[0], size[1] / ratio) * share
    height, width = max(int(exact + _ROUNDING), 1), max(int(exact * ratio + _ROUNDING), 1)
    return Frame(size, (size[0] - height + 1) // 2, (size[1] - width + 1) // 2, height, width)


def at_random(
    size: Size, ratios: tuple[float, float], min_area: float, draws: Sequence[float]
) -> Frame:
    """Draws the ratio of width to height, the height and the place, each uniformly.

    Each is drawn among the values that fit, so no try fails. If none fit, it is the whole image.
    """
    own = size[1] / size[0]
    low, high = max(ratios[0], own * min_area), min(ratios[1], own / min_area)
    if low > high:
        return whole(size)
    ratio = low + draws[0] * (high - low)
    most = max(int(min(size[0], size[1] / ratio) + _ROUNDING), 1)
    least = min(math.ceil(math.sqrt(min_area * size[0] * size[1] / ratio)), most)
    height = least + int(draws[1] * (most - least + 1))
    width = min(max(round(height * ratio), 1), size[1])
    top, left = int(draws[2] * (size[0] - height + 1)), int(draws[3] * (size[1] - width + 1))
    return Frame(size, top, left, height, width)


def smallest(size: Size, ratios: tuple[float, float], min_area: float) -> tuple[float, float]:
    """The least height and the least width of any window of `at_random`."""
    area = min_area * size[0] * size[1]
    return min(math.sqrt(area / ratios[1]), size[0]), min(math.sqrt(area * ratios[0]), size[1])
