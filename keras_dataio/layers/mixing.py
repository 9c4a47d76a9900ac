"""Layers that make one row out of two, labels included."""

from typing import Any

from keras import ops

from keras_dataio.layers.arguments import number
from keras_dataio.layers.base import ImageLayer, register
from keras_dataio.layers.functional import draws
from keras_dataio.layers.functional.tensors import (
    Tensor,
    dtype_of,
    is_float,
    per_image,
    real,
    rectangle,
    size_of,
    take_rows,
    where_pixels,
)
from keras_dataio.layers.sample import (
    BOXES,
    FEATURES,
    IMAGES,
    LABELS,
    MASKS,
    TOKENS,
    WEIGHTS,
    Sample,
    count_rows,
    is_per_pixel,
    mapped,
    tensors,
)


class _MixingLayer(ImageLayer):
    mixes_labels = True

    def __init__(self, alpha: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.alpha = number("alpha", alpha, 1e-6)

    def pair(self, sample: Sample, numbers: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's partner, and a share to keep, from three draws."""
        name = type(self).__name__
        if not tensors(sample, (LABELS, MASKS)):
            raise ValueError(
                f"{name} got no labels, and mixing pixels alone trains on wrong ones. "
                f"Use `kd.AugmentedModel(model, [kd.layers.{name}()])`."
            )
        if sample.get(BOXES) is not None:
            raise ValueError(f"{name} cannot mix bounding boxes.")
        _check_blendable(sample, LABELS, name)
        count = count_rows(sample)
        # A rotation by 1..count-1 uses every row once and pairs none with itself.
        shift = 1 + draws.below(numbers[:1, 2], count - 1)
        partners = ops.mod(ops.arange(count, dtype="int32") + shift, count)
        return partners, draws.symmetric_beta(numbers[:, 0], numbers[:, 1], self.alpha)


@register
class MixUp(_MixingLayer):
    """Blends each row with another of its batch, and their labels and weights likewise.

    It takes images or the features of a table (Zhang et al., 2018). It needs the labels, so put it
    in an `AugmentedModel` or call it on a dict with one-hot `"labels"`. What it blends comes out as
    float32. Ids cannot be blended, and come from the row with the larger share.

    Args:
        alpha: Each row keeps a share drawn from Beta(alpha, alpha).
    """

    def __init__(self, alpha: float = 0.2, **kwargs: Any) -> None:
        super().__init__(alpha, **kwargs)

    def transform(self, sample: Sample, training: bool) -> Sample:
        if not training:
            return sample
        partners, share = self.pair(sample, self.uniform(sample, 3))
        _check_blendable(sample, MASKS, "MixUp")
        if all(map(_holds_ids, tensors(sample, (IMAGES, FEATURES)))):
            raise ValueError("MixUp blends pixels or float features, but got only ids.")
        keys = (IMAGES, FEATURES, LABELS, WEIGHTS, MASKS)
        sample = mapped(sample, [TOKENS], lambda tokens: _dominant(tokens, partners, share))
        return mapped(_with_real_weights(sample), keys, lambda own: _blend(own, partners, share))


@register
class CutMix(_MixingLayer):
    """Pastes a rectangle of another image of the batch into each image (Yun et al., 2019).

    Labels, weights and other inputs are blended by the share of the pixels that was really pasted,
    and masks get the same rectangle. It needs them, as `MixUp` does. Images keep their dtype.

    Args:
        alpha: The rectangle's share of the image is drawn from Beta(alpha, alpha). Its centre is
            any pixel, and it is cut off at the edges.
    """

    def __init__(self, alpha: float = 1.0, **kwargs: Any) -> None:
        super().__init__(alpha, **kwargs)

    def augment(self, sample: Sample) -> Sample:
        numbers, size = self.uniform(sample, 5), size_of(sample[IMAGES])
        partners, wanted = self.pair(sample, numbers)
        side = ops.sqrt(1.0 - wanted)
        top, bottom = _stretch(numbers[:, 3], side, size[0])
        left, right = _stretch(numbers[:, 4], side, size[1])
        hole = rectangle(size, top, left, bottom, right)
        share = 1.0 - real((bottom - top) * (right - left)) / real(size[0] * size[1])

        def paste(values: Tensor) -> Tensor:
            return where_pixels(hole, take_rows(values, partners), values)

        def blend(values: Tensor) -> Tensor:
            return _blend(values, partners, share)

        sample = mapped(_with_real_weights(sample), (IMAGES, MASKS), paste)
        sample = mapped(sample, [WEIGHTS], lambda own: (paste if is_per_pixel(own) else blend)(own))
        sample = mapped(sample, [TOKENS], lambda tokens: _dominant(tokens, partners, share))
        return mapped(sample, (FEATURES, LABELS), blend)


def _stretch(numbers: Tensor, share: Tensor, side: Tensor) -> tuple[Tensor, Tensor]:
    """The start and stop of `share` of a side, around a random pixel and cut off at the ends."""
    length = ops.cast(ops.round(share * real(side)), "int32")
    start = draws.below(numbers, side) - length // 2
    return ops.maximum(start, 0), ops.minimum(start + length, side)


def _blend(values: Tensor, partners: Tensor, share: Tensor) -> Tensor:
    if _holds_ids(values):
        return _dominant(values, partners, share)
    other = real(take_rows(values, partners))
    return other + per_image(share, values) * (real(values) - other)


def _dominant(values: Tensor, partners: Tensor, share: Tensor) -> Tensor:
    return ops.where(per_image(share >= 0.5, values), values, take_rows(values, partners))


def _holds_ids(values: Tensor) -> bool:
    return not (is_float(values) or dtype_of(values) == "uint8" or len(values.shape) == 4)


def _with_real_weights(sample: Sample) -> Sample:
    return mapped(sample, [WEIGHTS], real)


def _check_blendable(sample: Sample, key: str, name: str) -> None:
    if not all(map(is_float, tensors(sample, [key]))):
        raise ValueError(
            f"{name} needs one-hot or other float {key!r}, not class ids. `kd.AugmentedModel` and "
            "`kd.layers.OneHot` make them."
        )
