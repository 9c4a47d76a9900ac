"""Random mirroring."""

from typing import Any

from keras import ops

from keras_dataio.errors import check_choice
from keras_dataio.layers.base import register
from keras_dataio.layers.functional.affine import Affine, centred, entry
from keras_dataio.layers.functional.tensors import Size, Tensor, per_image
from keras_dataio.layers.functional.warp import Warp
from keras_dataio.layers.geometric import GeometricLayer
from keras_dataio.layers.sample import Sample

_AXES = {"horizontal": (2,), "vertical": (1,), "horizontal_and_vertical": (1, 2)}


@register
class RandomFlip(GeometricLayer):
    """Mirrors each image with probability one half per axis.

    Args:
        mode: `"horizontal"`, `"vertical"` or `"horizontal_and_vertical"`.
    """

    def __init__(self, mode: str = "horizontal", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_choice("mode", mode, _AXES)
        self.mode = mode

    def draw_warp(self, sample: Sample, size: Size) -> Warp:
        draws = self.uniform(sample, 2)
        chosen = {axis: draws[:, axis - 1] < 0.5 for axis in _AXES[self.mode]}

        def flip(images: Tensor) -> Tensor:
            for axis, which in chosen.items():
                images = ops.where(per_image(which, images), ops.flip(images, axis), images)
            return images

        signs = {axis: 1.0 - 2.0 * entry(which) for axis, which in chosen.items()}
        mirror = Affine(a=signs.get(2, 1.0), e=signs.get(1, 1.0))
        return Warp(centred(mirror, size), size, shortcut=flip, is_mirror=True)
