"""RandAugment (Cubuk et al., 2020)."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import keras
from keras import ops

from keras_dataio.layers import color, warp
from keras_dataio.layers.base import (
    IMAGES,
    MASKS,
    AugmentationLayer,
    Sample,
    Tensor,
    image_size,
    uniform_index,
)
from keras_dataio.layers.choice import Branch, Choice

_OPTIONS = 17
_WARPS = 5  # The first options, which share one branch.
_MAX_LEVEL = 10
_GREY = 128
_TUNED_SIZE = 224  # The image size that the published pixel constants are for.


@keras.saving.register_keras_serializable("keras_dataio")
class RandAugment(AugmentationLayer):
    """Applies `num_ops` operations to each image, picked at random for that image.

    Each pick is one of 17, all equally likely. With m = `magnitude` / 10 and a random sign:

    - Rotate by 30m degrees; ShearX and ShearY by 0.3m; TranslateX and TranslateY by 100m / 224
      of the width or height. These sample the nearest pixel, fill with mid grey, and move the
      segmentation mask too, filling it with 0.
    - Color, Contrast, Brightness and Sharpness by the factor 0.1 + 1.8m, which is neutral at 5.
    - Posterize to int(4m) bits and Solarize from int(256m) up, both milder at higher magnitudes;
      SolarizeAdd, which adds int(110m) to the values below 128.
    - Cutout of a grey rectangle, 80m / 224 of the height and of the width.
    - AutoContrast, Equalize, Invert, and no change.

    The picks of a batch are spread evenly over the 17, so that an image costs one operation.
    Images have 1 or 3 channels and keep their dtype, but in training they are clipped to
    `value_range` and rounded to 256 levels.

    Args:
        num_ops: How many operations each image gets, one after another; they may repeat.
        magnitude: The level of every operation, from 0 to 10.
        value_range: The values of black and white.
    """

    def __init__(
        self,
        num_ops: int = 2,
        magnitude: float = 9,
        *,
        value_range: Sequence[float] = (0, 255),
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if not isinstance(num_ops, int) or num_ops < 0:
            raise ValueError(
                f"`num_ops` must be an integer, at least 0. Received: num_ops={num_ops!r}"
            )
        if not 0 <= magnitude <= _MAX_LEVEL:
            raise ValueError(f"`magnitude` must be from 0 to 10. Received: magnitude={magnitude}")
        if not (
            isinstance(value_range, Sequence)
            and len(value_range) == 2
            and value_range[0] < value_range[1]
        ):
            raise ValueError(
                "`value_range` must be (low, high) with low < high. "
                f"Received: value_range={value_range!r}"
            )
        self.num_ops = num_ops
        self.magnitude = magnitude
        self.value_range = tuple(value_range)

    def augment(self, sample: Sample) -> Sample:
        _check_shapes(sample)
        if self.num_ops == 0 or sample[IMAGES].shape[0] == 0:
            return sample
        images = _to_levels(sample[IMAGES], *self.value_range)
        for _ in range(self.num_ops):
            draws = self.uniform(images, 5)
            choice = Choice(draws[:, :2], _OPTIONS)
            transforms = self._transforms(images, choice.picks, draws[:, 2])
            branches = [
                Branch(partial(warp.warp, fill=_GREY), (transforms,), _WARPS),
                self._cutout(images, draws[:, 3:]),
                *self._recolorings(),
                Branch(_unchanged),
            ]
            images = choice.apply(images, branches)
            if sample.get(MASKS) is not None:
                branches = [
                    Branch(partial(warp.warp, fill=0), (transforms,), _WARPS),
                    Branch(_unchanged, options=_OPTIONS - _WARPS),
                ]
                sample[MASKS] = choice.apply(sample[MASKS], branches)
        sample[IMAGES] = _from_levels(images, sample[IMAGES].dtype, *self.value_range)
        return sample

    def _scaled(self, at_max_level: float) -> float:
        return self.magnitude * at_max_level / _MAX_LEVEL

    def _transforms(self, images: Tensor, picks: Tensor, draws: Tensor) -> Tensor:
        """The warp that each image picked; arbitrary for an image that picked none."""
        height, width = image_size(images)
        sign = 2.0 * ops.cast(draws < 0.5, "float32") - 1.0
        slope = sign * self._scaled(0.3)
        shift = sign * self._scaled(100 / _TUNED_SIZE)
        candidates = [
            warp.rotation(sign * self._scaled(30), height, width),
            warp.shear_x(slope),
            warp.shear_y(slope),
            warp.translation_x(shift * ops.cast(width, "float32")),
            warp.translation_y(shift * ops.cast(height, "float32")),
        ]
        transforms = candidates[0]
        for option in range(1, _WARPS):
            transforms = ops.where(
                ops.equal(picks, option)[:, None], candidates[option], transforms
            )
        return transforms

    def _cutout(self, images: Tensor, draws: Tensor) -> Branch:
        height, width = image_size(images)
        half_height, half_width = (
            ops.cast(ops.cast(side, "float32") * self._scaled(40), "int32") // _TUNED_SIZE
            for side in (height, width)
        )
        return Branch(
            partial(color.cutout, half_height=half_height, half_width=half_width, fill=_GREY),
            (uniform_index(draws[:, 0], height), uniform_index(draws[:, 1], width)),
        )

    def _recolorings(self) -> list[Branch]:
        factor = 0.1 + self._scaled(1.8)
        return [
            Branch(color.auto_contrast),
            Branch(color.equalize),
            Branch(color.invert),
            Branch(partial(color.posterize, bits=int(self._scaled(4)))),
            Branch(partial(color.solarize, threshold=int(self._scaled(256)))),
            Branch(partial(color.solarize_add, amount=int(self._scaled(110)))),
            Branch(partial(color.saturation, factor=factor)),
            Branch(partial(color.contrast, factor=factor)),
            Branch(partial(color.brightness, factor=factor)),
            Branch(partial(color.sharpness, factor=factor)),
        ]

    def get_config(self) -> dict[str, Any]:
        own = {
            "num_ops": self.num_ops,
            "magnitude": self.magnitude,
            "value_range": self.value_range,
        }
        return {**super().get_config(), **own}


def _unchanged(images: Tensor) -> Tensor:
    return images


def _to_levels(images: Tensor, low: float, high: float) -> Tensor:
    if keras.backend.standardize_dtype(images.dtype) == "uint8" and (low, high) == (0, color.WHITE):
        return images
    levels = (ops.cast(images, "float32") - low) * (color.WHITE / (high - low))
    return ops.cast(ops.clip(ops.round(levels), 0.0, float(color.WHITE)), "uint8")


def _from_levels(levels: Tensor, dtype: Any, low: float, high: float) -> Tensor:
    if (low, high) == (0, color.WHITE):
        return ops.cast(levels, dtype)
    values = ops.cast(levels, "float32") * ((high - low) / color.WHITE) + low
    values = ops.clip(values, float(low), float(high))
    return ops.cast(values if keras.backend.is_float_dtype(dtype) else ops.round(values), dtype)


def _check_shapes(sample: Sample) -> None:
    image_size(sample[IMAGES])
    shape = tuple(sample[IMAGES].shape)
    if shape[3] not in (1, 3):
        raise ValueError(
            "RandAugment needs images with 1 or 3 channels; check `data_format`. "
            f"Received: channels={shape[3]}"
        )
    if sample.get(MASKS) is None:
        return
    masks = tuple(sample[MASKS].shape)
    if len(masks) not in (3, 4) or any(
        None not in sizes and sizes[0] != sizes[1]
        for sizes in zip(shape[:3], masks[:3], strict=True)
    ):
        raise ValueError(
            f"{MASKS!r} must have the batch size, height and width of their images. "
            f"Received: images of shape {shape}, masks of shape {masks}"
        )
