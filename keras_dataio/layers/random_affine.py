"""Rotation, zoom, shift and shear in one step."""

import math
from typing import Any

from keras import ops

from keras_dataio.errors import check_choice
from keras_dataio.layers.arguments import Range, interval
from keras_dataio.layers.base import register
from keras_dataio.layers.functional import affine
from keras_dataio.layers.functional.draws import between
from keras_dataio.layers.functional.tensors import Size, real
from keras_dataio.layers.functional.warp import FILL_MODES, Warp
from keras_dataio.layers.geometric import GeometricLayer
from keras_dataio.layers.sample import Sample

_MILD = (15.0, 0.1, 0.1, 0.0)


@register
class RandomAffine(GeometricLayer):
    """Shears, zooms and turns each image about its centre, and then shifts it.

    Each amount is drawn uniformly from a pair (low, high), or up to one number to either side.
    With no amount given, `degrees` is 15, and `zoom` and `shift` are 0.1.

    Args:
        degrees: The counter-clockwise turn.
        zoom: The enlargement: 0.2 is (0.8, 1.2).
        shift: The move to the right and, drawn apart, down, as shares of the width and height.
        shear: The degrees by which upright lines lean to the right.
        interpolation: `"bilinear"` or `"nearest"`. Masks always take the nearest pixel.
        fill_mode: `"constant"` for `fill_value`; `"nearest"`, `"reflect"` or `"wrap"`.
    """

    def __init__(
        self,
        degrees: Range | None = None,
        *,
        zoom: Range | None = None,
        shift: Range | None = None,
        shear: Range | None = None,
        interpolation: str = "bilinear",
        fill_mode: str = "constant",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        check_choice("interpolation", interpolation, ("bilinear", "nearest"))
        check_choice("fill_mode", fill_mode, FILL_MODES)
        if all(amount is None for amount in (degrees, zoom, shift, shear)):
            degrees, zoom, shift, shear = _MILD
        self.degrees = interval("degrees", degrees, -360, 360, around=0)
        self.zoom = interval("zoom", zoom, 0.01, 100, around=1)
        self.shift = interval("shift", shift, -1, 1, around=0)
        self.shear = interval("shear", shear, -89, 89, around=0)
        self.interpolation = interpolation
        self.fill_mode = fill_mode

    def draw_warp(self, sample: Sample, size: Size) -> Warp:
        draws = self.uniform(sample, 5, 1, 1)
        ranges = (self.degrees, self.zoom, self.shift, self.shift, self.shear)
        degrees, zoom, right, down, shear = (
            between(draws[:, column], ends) for column, ends in enumerate(ranges)
        )
        a, b, _, d, e, _ = affine.rotation(degrees)
        lean = ops.tan(shear * (math.pi / 180.0))
        linear = affine.Affine(
            a=(a + lean * d) / zoom, b=(b + lean * e) / zoom, d=d / zoom, e=e / zoom
        )
        moved = affine.centred(linear, size, right * real(size[1]), down * real(size[0]))
        return Warp(moved, size, self.interpolation == "bilinear", self.fill_mode)
