"""Affine maps of the plane, one for each image.

Points are in pixels from the top left corner, so the first pixel's centre is at (0.5, 0.5).
"""

import math
from typing import NamedTuple

from keras import ops

from keras_dataio.layers.functional.tensors import Size, Tensor, real


class Affine(NamedTuple):
    """Takes a point of the output to the one it shows: (a*x + b*y + c, d*x + e*y + f).

    An entry is a float32 tensor of shape [batch, 1, 1], or one Python number for all images.
    """

    a: Tensor = 1.0
    b: Tensor = 0.0
    c: Tensor = 0.0
    d: Tensor = 0.0
    e: Tensor = 1.0
    f: Tensor = 0.0

    def apply(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        return _plane(self.a, x, self.b, y, self.c), _plane(self.e, y, self.d, x, self.f)

    def inverse(self) -> "Affine":
        a, b, c, d, e, f = self
        area = a * e - b * d
        return Affine(*(entry / area for entry in (e, -b, b * f - c * e, -d, a, c * d - a * f)))


def _plane(slope: Tensor, along: Tensor, skew: Tensor, across: Tensor, offset: Tensor) -> Tensor:
    if isinstance(skew, float) and not skew:  # Flips and crops keep rows and columns apart.
        return slope * along + offset
    return slope * along + (skew * across + offset)


def entry(values: Tensor) -> Tensor:
    """One number for each image, as an entry of an `Affine`."""
    return (
        real(values) if isinstance(values, int | float) else ops.reshape(real(values), (-1, 1, 1))
    )


def showing(top: Tensor, left: Tensor, height: Tensor, width: Tensor, size: Size) -> Affine:
    """Stretches a window of the input over an output of `size`."""
    return Affine(a=entry(width) / size[1], c=entry(left), e=entry(height) / size[0], f=entry(top))


def rotation(degrees: Tensor) -> Affine:
    """Turns the picture counter-clockwise about the origin."""
    radians = degrees * (math.pi / 180.0)
    cos, sin = ops.cos(radians), ops.sin(radians)
    return Affine(a=cos, b=-sin, d=sin, e=cos)


def centred(linear: Affine, size: Size, right: Tensor = 0.0, down: Tensor = 0.0) -> Affine:
    """Applies `linear` about the image's centre, and then moves the picture."""
    x, y = real(size[1]) / 2.0, real(size[0]) / 2.0
    moved_x, moved_y = linear.apply(x + right, y + down)
    return linear._replace(c=x - moved_x, f=y - moved_y)
