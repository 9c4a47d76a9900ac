"""Random mirroring."""

from typing import Any

import keras
from keras import ops

from keras_dataio.layers.base import (
    IMAGES,
    AugmentationLayer,
    Sample,
    Tensor,
    image_size,
    per_image,
    spatial_keys,
)

_AXES = {"horizontal": (2,), "vertical": (1,), "horizontal_and_vertical": (2, 1)}


def flip(images: Tensor, chosen: Tensor, axis: int) -> Tensor:
    """Mirrors the images for which `chosen` is true."""
    return ops.where(per_image(chosen, images), ops.flip(images, axis), images)


@keras.saving.register_keras_serializable("keras_dataio")
class RandomFlip(AugmentationLayer):
    """Mirrors each image, and its mask, with probability one half per axis. Keeps the dtype.

    Args:
        mode: `"horizontal"`, `"vertical"` or `"horizontal_and_vertical"`.
    """

    def __init__(self, mode: str = "horizontal", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if mode not in _AXES:
            raise ValueError(f"`mode` must be one of {list(_AXES)}. Received: mode={mode!r}")
        self.mode = mode

    def augment(self, sample: Sample) -> Sample:
        image_size(sample[IMAGES])
        axes = _AXES[self.mode]
        chosen = self.uniform(sample[IMAGES], len(axes)) < 0.5
        for key in spatial_keys(sample):
            for draw, axis in enumerate(axes):
                sample[key] = flip(sample[key], chosen[:, draw], axis)
        return sample

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "mode": self.mode}
