"""Standardising pixels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from keras import ops

from keras_dataio.layers.base import ImageLayer, register
from keras_dataio.layers.functional.tensors import real
from keras_dataio.layers.sample import IMAGES, Sample

_IMAGENET_MEAN = (0.485, 0.456, 0.406)
_IMAGENET_STD = (0.229, 0.224, 0.225)


@register
class Normalize(ImageLayer):
    """Scales `value_range` to 0..1, subtracts `mean` and divides by `std`, outside training too.

    The result has the layer's compute dtype. The defaults are ImageNet's. A grey image gets the
    average of three numbers.

    Args:
        mean: From 0 to 1: one number, or one for each channel.
        std: Likewise, and above 0.
    """

    uses_value_range = True

    def __init__(
        self,
        mean: float | Sequence[float] = _IMAGENET_MEAN,
        std: float | Sequence[float] = _IMAGENET_STD,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.mean, self.std = (tuple(np.ravel(own).astype(float).tolist()) for own in (mean, std))
        if not (all(0 <= each <= 1 for each in self.mean + self.std) and min(self.std) > 0):
            raise ValueError(
                "`mean` and `std` are shares of `value_range`, from 0 to 1, and `std` is above 0. "
                f"Divide pixel values by 255. Received: mean={mean!r}, std={std!r}"
            )

    def infer(self, sample: Sample) -> Sample:
        images, span = sample[IMAGES], self.white - self.black
        mean, std = (_for_channels(values, images.shape[3]) for values in (self.mean, self.std))
        centre = ops.convert_to_tensor([self.black + span * each for each in mean], "float32")
        scale = ops.convert_to_tensor([1 / (span * each) for each in std], "float32")
        return {**sample, IMAGES: ops.cast((real(images) - centre) * scale, self.compute_dtype)}

    augment = infer


def _for_channels(values: Sequence[float], channels: int) -> Sequence[float]:
    if channels == 1:
        return [sum(values) / len(values)]
    if len(values) not in (1, channels):
        raise ValueError(
            f"`mean` and `std` need one number, or one for each of the {channels} channels; check "
            f"`data_format`. Received: {tuple(values)}"
        )
    return values
