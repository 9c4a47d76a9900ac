"""Random brightness, contrast, saturation and hue."""

from typing import Any

from keras import ops

from keras_dataio.layers.arguments import Range, interval
from keras_dataio.layers.base import ImageLayer, register
from keras_dataio.layers.functional import color
from keras_dataio.layers.functional.draws import between
from keras_dataio.layers.functional.tensors import cast_like, real
from keras_dataio.layers.sample import IMAGES, Sample

_MILD = (0.2, 0.2, 0.2, 0.0)


@register
class ColorJitter(ImageLayer):
    """Changes brightness, contrast, saturation and hue, in that order. Keeps the dtype.

    Each amount is drawn uniformly from a pair (low, high), or up to one number to either side of
    no change: 0.2 is a factor from (0.8, 1.2). With no amount given, the first three are 0.2.

    Args:
        brightness: The factor of each value's distance from black.
        contrast: The factor of each value's distance from the image's mean grey.
        saturation: The factor of each pixel's distance from its own grey.
        hue: The turn of the colour wheel, from -0.5 to 0.5.
    """

    reads_colors = True
    uses_value_range = True

    def __init__(
        self,
        brightness: Range | None = None,
        contrast: Range | None = None,
        saturation: Range | None = None,
        hue: Range | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if all(amount is None for amount in (brightness, contrast, saturation, hue)):
            brightness, contrast, saturation, hue = _MILD
        self.brightness = interval("brightness", brightness, 0, around=1)
        self.contrast = interval("contrast", contrast, 0, around=1)
        self.saturation = interval("saturation", saturation, 0, around=1)
        self.hue = interval("hue", hue, -0.5, 0.5, around=0)

    def augment(self, sample: Sample) -> Sample:
        changes = (
            (color.brightness, self.brightness, 1),
            (color.contrast, self.contrast, 1),
            (color.saturation, self.saturation, 1),
            (color.hue, self.hue, 0),
        )
        draws = self.uniform(sample, len(changes))
        images = real(sample[IMAGES]) - self.black
        for column, (change, amounts, neutral) in enumerate(changes):
            if amounts[0] != neutral or amounts[1] != neutral:
                images = change(images, between(draws[:, column], amounts))
                images = ops.clip(images, 0, self.white - self.black)
        return {**sample, IMAGES: cast_like(images + self.black, sample[IMAGES])}
