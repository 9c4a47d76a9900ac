"""The 16 operations of AutoAugment, on uint8 images. A strength is a level / 10."""

from collections.abc import Callable
from typing import NamedTuple

from keras import ops

from keras_dataio.layers.functional import affine, color, levels
from keras_dataio.layers.functional.draws import below
from keras_dataio.layers.functional.tensors import (
    Size,
    Tensor,
    filled,
    real,
    rectangle,
    size_of,
    unfused,
)

GREY = 128
IDENTITY = "Identity"
CUTOUT = "Cutout"
WARPS = ("Rotate", "ShearX", "ShearY", "TranslateX", "TranslateY")


class Extents(NamedTuple):
    """At strength 1, the shift and half of the cutout's side, as shares of the image's side."""

    translate: float
    cutout: float


def _whole(amounts: Tensor) -> Tensor:
    """Rounds down, but not 2.9999998."""
    return ops.floor(amounts + 1e-4)


def _nearest(values: Tensor) -> Tensor:
    return ops.floor(values + 0.5)


def _grey_levels(values: Tensor) -> Tensor:
    return _nearest(color.grey(values))


def _mean_grey_level(values: Tensor) -> Tensor:
    return _nearest(color.mean_grey(unfused(_grey_levels(values))))


def _enhancing(base: Callable[[Tensor], Tensor]) -> Callable[[Tensor, Tensor], Tensor]:
    """Scales the distance from a degenerate image of whole levels, as Pillow's enhancers do."""

    def enhance(images: Tensor, strength: Tensor) -> Tensor:
        values = real(images)
        return levels.truncated(color.blend(base(values), values, _factor(strength)))

    return enhance


def _factor(strength: Tensor) -> Tensor:
    return 0.1 + 1.8 * strength + 1e-6  # So that level 5 is not just below 1, and darkens nothing.


RECOLORINGS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "AutoContrast": lambda images, _: levels.auto_contrast(images),
    "Equalize": lambda images, _: levels.equalize(images),
    "Invert": lambda images, _: levels.invert(images),
    "Posterize": lambda images, m: levels.posterize(images, _whole(4.0 * m)),
    "Solarize": lambda images, m: levels.solarize(images, _whole(256.0 * m)),
    "SolarizeAdd": lambda images, m: levels.solarize_add(images, _whole(110.0 * m)),
    "Color": _enhancing(_grey_levels),
    "Contrast": _enhancing(_mean_grey_level),
    "Brightness": lambda images, m: levels.truncated(color.brightness(real(images), _factor(m))),
    "Sharpness": lambda images, m: levels.truncated(color.sharpness(images, _factor(m))),
    IDENTITY: lambda images, _: images,
}
NAMES = (*WARPS, CUTOUT, *RECOLORINGS)


def warps(operations: Tensor, amounts: Tensor, size: Size, extents: Extents) -> affine.Affine:
    """Each image's warp, for its index into `NAMES` and a signed strength; else the identity."""
    chosen = ops.equal(operations[:, None], ops.arange(len(WARPS), dtype="int32"))
    amounts = (real(chosen) * amounts[:, None])[:, :, None, None]
    turn, shear_x, shear_y, left, up = (amounts[:, index] for index in range(len(WARPS)))
    a, b, c, d, e, f = affine.centred(affine.rotation(30.0 * turn), size)
    # All amounts but one are zero, so the terms add up. A shear leaves the first pixel in place.
    c = c - 0.15 * shear_x + left * (extents.translate * real(size[1]))
    f = f - 0.15 * shear_y + up * (extents.translate * real(size[0]))
    return affine.Affine(a, b + 0.3 * shear_x, c, d + 0.3 * shear_y, e, f)


def cutout(images: Tensor, strength: Tensor, draws: Tensor, extents: Extents) -> Tensor:
    """Greys a rectangle around a pixel given by two draws, cut off at the edges."""
    size = size_of(images)
    row, column = below(draws[:, 0], size[0]), below(draws[:, 1], size[1])
    tall, wide = (
        ops.cast(_whole(strength * (extents.cutout * real(side))), "int32") for side in size
    )
    hole = rectangle(size, row - tall, column - wide, row + tall, column + wide)
    return filled(hole, GREY, images)
