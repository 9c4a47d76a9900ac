"""Checks of the layers' arguments."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np

from keras_dataio.errors import check_count
from keras_dataio.layers.functional.draws import Interval

Range = float | Sequence[float]


def number(name: str, value: object, low: float = -math.inf, high: float = math.inf) -> float:
    """`value` as a finite float from `low` to `high`."""
    if not (isinstance(value, Real) and math.isfinite(value) and low <= float(value) <= high):
        raise ValueError(
            f"`{name}` must be a number{_limits(low, high)}. Received: {name}={value!r}"
        )
    return float(value)


def interval(
    name: str,
    value: Any,
    low: float = -math.inf,
    high: float = math.inf,
    *,
    around: float | None = None,
) -> Interval:
    """A pair of numbers. One number is a distance to either side of `around`, or else both ends."""
    if value is None and around is not None:
        return around, around
    if np.shape(value) == (2,):
        first, last = (number(name, end, low, high) for end in np.asarray(value).tolist())
        if first > last:
            raise ValueError(f"`{name}` must be (low, high). Received: {name}={value!r}")
        return first, last
    if around is None:
        return (number(name, value, low, high),) * 2
    distance = number(name, value, 0, high - around)
    return max(around - distance, low), around + distance


def output_size(height: int, width: int | None) -> tuple[int, int]:
    """The size of a crop. It is square unless `width` is given."""
    width = height if width is None else width
    check_count("height", height)
    check_count("width", width)
    return int(height), int(width)


def _limits(low: float, high: float) -> str:
    if math.isfinite(high):
        return f" from {low:g} to {high:g}"
    return f" of at least {low:g}" if math.isfinite(low) else ""
