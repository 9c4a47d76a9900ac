"""Gaussian blur."""

import math
from typing import Any

from keras_dataio.errors import check_count
from keras_dataio.layers.arguments import Range, interval
from keras_dataio.layers.base import ImageLayer, register
from keras_dataio.layers.functional.color import gaussian_blur
from keras_dataio.layers.functional.draws import between
from keras_dataio.layers.sample import IMAGES, Sample

_MAX_SIGMA = 20


@register
class GaussianBlur(ImageLayer):
    """Blurs each image by its own amount, in training. Keeps the dtype.

    Args:
        sigma: The standard deviation in pixels, up to 20, or a range to draw it from.
        kernel_size: An odd width. By default it reaches three times the largest `sigma` each way.
    """

    def __init__(
        self, sigma: Range = (0.1, 2.0), *, kernel_size: int | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.sigma = interval("sigma", sigma, 0, _MAX_SIGMA)
        kernel_size = 2 * math.ceil(3 * self.sigma[1]) + 1 if kernel_size is None else kernel_size
        check_count("kernel_size", kernel_size)
        if kernel_size % 2 == 0:
            raise ValueError(f"`kernel_size` must be odd. Received: kernel_size={kernel_size}")
        self.kernel_size = int(kernel_size)

    def augment(self, sample: Sample) -> Sample:
        sigma = between(self.uniform(sample), self.sigma)
        blurred = gaussian_blur(sample[IMAGES], sigma, self.kernel_size // 2)
        return {**sample, IMAGES: blurred}
