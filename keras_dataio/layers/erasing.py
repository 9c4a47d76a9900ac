"""Random erasing (Zhong et al., 2020)."""

from typing import Any

from keras import ops

from keras_dataio.layers.arguments import Range, interval, number
from keras_dataio.layers.base import ImageLayer, register
from keras_dataio.layers.functional import draws
from keras_dataio.layers.functional.tensors import (
    cast_like,
    filled,
    rectangle,
    size_of,
    where_pixels,
)
from keras_dataio.layers.sample import IMAGES, Sample


@register
class RandomErasing(ImageLayer):
    """Covers a random rectangle of an image. Keeps the dtype, masks and boxes.

    Args:
        probability: The chance that an image gets one.
        area: The range of the rectangle's share of the image, drawn uniformly.
        ratio: The range of its width / height, drawn log-uniformly.
        fill_value: A value in the images' own scale, or `"noise"` over `value_range`.
    """

    def __init__(
        self,
        probability: float = 0.5,
        *,
        area: Range = (0.02, 1 / 3),
        ratio: Range = (0.3, 1 / 0.3),
        fill_value: float | str = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.probability = number("probability", probability, 0, 1)
        self.area = interval("area", area, 0, 1)
        self.ratio = interval("ratio", ratio, 1e-3, 1e3)
        self.uses_value_range = fill_value == "noise"
        self.fill_value: Any = (
            "noise" if self.uses_value_range else number("fill_value", fill_value)
        )

    def augment(self, sample: Sample) -> Sample:
        images, numbers = sample[IMAGES], self.uniform(sample, 1 + draws.WINDOW_DRAWS)
        size = size_of(images)
        top, left, height, width = draws.window(numbers[:, 1:], size, self.area, self.ratio)
        height = height * ops.cast(numbers[:, 0] < self.probability, "int32")
        hole = rectangle(size, top, left, top + height, left + width)
        if not self.uses_value_range:
            return {**sample, IMAGES: filled(hole, self.fill_value, images)}
        noise = draws.between(
            self.uniform(sample, *size, images.shape[3]), (self.black, self.white)
        )
        return {**sample, IMAGES: where_pixels(hole, cast_like(noise, images), images)}
