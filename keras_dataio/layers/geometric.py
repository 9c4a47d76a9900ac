"""Layers that only move pixels. Neighbours among them sample the image once."""

from collections.abc import Sequence
from typing import Any

from keras_dataio.layers.arguments import number
from keras_dataio.layers.base import ImageLayer
from keras_dataio.layers.functional.tensors import Size
from keras_dataio.layers.functional.warp import Warp, resample
from keras_dataio.layers.sample import (
    IMAGES,
    Sample,
    image_size,
    move_targets,
    with_channels_last,
)


class GeometricLayer(ImageLayer):
    """Base of the layers that describe their work as a `Warp`. They keep the dtype.

    Args:
        fill_value: What images hold where nothing was moved to, in the images' own scale.
        mask_fill: The same for masks.
    """

    moves_pixels = True

    def __init__(self, *, fill_value: float = 0, mask_fill: float = 0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.fill_value = number("fill_value", fill_value)
        self.mask_fill = number("mask_fill", mask_fill)

    def draw_warp(self, sample: Sample, size: Size) -> Warp:
        """The step in training, for images of `size`. The sample only tells the batch size."""
        raise NotImplementedError

    def fixed_warp(self, size: Size) -> Warp | None:
        """The step in evaluation and prediction, if there is one."""
        return None

    def transform(self, sample: Sample, training: bool) -> Sample:
        return apply_together([self], sample, training)


def apply_together(layers: Sequence[GeometricLayer], sample: Sample, training: bool) -> Sample:
    """Applies layers of one data format in turn, but samples once."""

    def move(sample: Sample) -> Sample:
        size, warps = image_size(sample), []
        for layer in layers:
            warp = layer.draw_warp(sample, size) if training else layer.fixed_warp(size)
            if warp is not None:
                warps.append(warp._replace(fill_value=layer.fill_value, mask_fill=layer.mask_fill))
                size = warp.size
        formats = [layer.bounding_box_format for layer in layers if layer.bounding_box_format]
        return warped(sample, warps, formats[0] if formats else None)

    return with_channels_last(sample, layers[0].data_format, move)


def warped(sample: Sample, warps: Sequence[Warp], box_format: str | None) -> Sample:
    if not warps:
        return sample
    return {**move_targets(sample, warps, box_format), IMAGES: resample(sample[IMAGES], warps)}
