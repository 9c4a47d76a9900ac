"""Random cropping."""

from typing import Any

import keras
from keras import ops

from keras_dataio.layers.base import (
    IMAGES,
    AugmentationLayer,
    Sample,
    Tensor,
    image_size,
    spatial_keys,
    take_pixels,
    uniform_index,
)


def crop(images: Tensor, top: Tensor, left: Tensor, height: int, width: int) -> Tensor:
    """Cuts a window out of each image, at that image's own `top` and `left`."""
    count, full_height, full_width = ops.shape(images)[:3]
    first_row = ops.arange(count, dtype="int32") * full_height + top
    rows = first_row[:, None] + ops.arange(height, dtype="int32")
    columns = left[:, None] + ops.arange(width, dtype="int32")
    indices = rows[:, :, None] * full_width + columns[:, None, :]
    return take_pixels(images, indices, height, width)


@keras.saving.register_keras_serializable("keras_dataio")
class RandomCrop(AugmentationLayer):
    """Crops each image, and its mask, at its own random place; at the centre outside training.

    Keeps the dtype.

    Args:
        height: Height of the result.
        width: Width of the result. Defaults to `height`.
        padding: Rows and columns of zeros to add on every side first.
    """

    def __init__(
        self, height: int, width: int | None = None, *, padding: int = 0, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.height = height
        self.width = height if width is None else width
        self.padding = padding
        if min(self.height, self.width) < 1 or padding < 0:
            raise ValueError(
                "`height` and `width` must be positive and `padding` at least 0. "
                f"Received: height={height}, width={width}, padding={padding}"
            )

    def augment(self, sample: Sample) -> Sample:
        draws = self.uniform(sample[IMAGES], 2)
        top, left = (
            uniform_index(draws[:, axis], slack + 1)
            for axis, slack in enumerate(self._slack(sample[IMAGES]))
        )
        for key in spatial_keys(sample):
            sample[key] = crop(self._pad(sample[key]), top, left, self.height, self.width)
        return sample

    def infer(self, sample: Sample) -> Sample:
        top, left = (slack // 2 for slack in self._slack(sample[IMAGES]))
        for key in spatial_keys(sample):
            padded = self._pad(sample[key])
            sample[key] = padded[:, top : top + self.height, left : left + self.width]
        return sample

    def _slack(self, images: Tensor) -> tuple[Any, Any]:
        """How far the window can move down and right."""
        height, width = image_size(images)
        slack = (height + 2 * self.padding - self.height, width + 2 * self.padding - self.width)
        if any(isinstance(room, int) and room < 0 for room in slack):
            raise ValueError(
                f"Cannot crop {self.height}x{self.width} out of {height}x{width} images with "
                f"padding={self.padding}. Ask for a smaller crop or more padding."
            )
        return slack

    def _pad(self, images: Tensor) -> Tensor:
        if not self.padding:
            return images
        sides = (self.padding, self.padding)
        return ops.pad(images, ((0, 0), sides, sides, (0, 0))[: len(images.shape)])

    def get_config(self) -> dict[str, Any]:
        own = {"height": self.height, "width": self.width, "padding": self.padding}
        return {**super().get_config(), **own}
