"""MixUp (Zhang et al., 2018)."""

import math
from typing import Any

import keras
from keras import ops

from keras_dataio.layers.base import (
    IMAGES,
    LABELS,
    MASKS,
    WEIGHTS,
    AugmentationLayer,
    Sample,
    Tensor,
    per_image,
)


def symmetric_beta(u: Tensor, v: Tensor, alpha: float) -> Tensor:
    """Turns two uniform draws into one from Beta(alpha, alpha).

    TensorFlow's XLA has no gamma sampler. This is exact without one: the polar method gives a
    Student t with 2 * alpha degrees of freedom, which maps one to one onto the symmetric beta.
    """
    radius = ops.power(1.0 - u, 1.0 / alpha)
    cosine = ops.cos(2.0 * math.pi * v)
    spread = ops.sqrt((1.0 - radius) / (radius + (1.0 - radius) * cosine * cosine + 1e-30))
    return ops.clip(0.5 + 0.5 * cosine * spread, 0.0, 1.0)


def mix(values: Tensor, partners: Tensor, share: Tensor) -> Tensor:
    """Gives `share` of each row to itself and the rest to its partner, as float32."""
    own = ops.cast(values, "float32")
    other = ops.cast(ops.take(values, partners, axis=0), "float32")
    return other + per_image(share, own) * (own - other)


@keras.saving.register_keras_serializable("keras_dataio")
class MixUp(AugmentationLayer):
    """Blends each image with another of its batch, and their labels and weights likewise.

    It needs the labels, so put it in an `AugmentedModel` or call it on a dict with `"images"`
    and one-hot `"labels"`. What it blends comes out as float32.

    Args:
        alpha: Each image keeps a share drawn from Beta(alpha, alpha).
    """

    mixes_labels = True

    def __init__(self, alpha: float = 0.2, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if not alpha > 0:
            raise ValueError(f"`alpha` must be positive. Received: alpha={alpha}")
        self.alpha = alpha

    def augment(self, sample: Sample) -> Sample:
        _check_mixable(sample)
        count = ops.shape(sample[IMAGES])[0]
        draws = self.uniform(sample[IMAGES], 3)
        share = symmetric_beta(draws[:, 0], draws[:, 1], self.alpha)
        # A rotation by 1..count-1 uses every image once and pairs none with itself.
        shift = 1 + ops.cast(draws[0, 2] * ops.cast(count - 1, "float32"), "int32")
        partners = ops.mod(ops.arange(count, dtype="int32") + shift, count)
        for key in (IMAGES, LABELS, WEIGHTS):
            if sample.get(key) is not None:
                sample[key] = mix(sample[key], partners, share)
        return sample

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "alpha": self.alpha}


def _check_mixable(sample: Sample) -> None:
    if sample.get(LABELS) is None:
        raise ValueError(
            "MixUp got no labels, and mixing pixels alone trains on wrong ones. "
            "Use `kd.AugmentedModel(model, [kd.layers.MixUp()])`."
        )
    if sample.get(MASKS) is not None:
        raise ValueError(f"MixUp cannot blend {MASKS!r}. Pass one-hot masks as {LABELS!r}.")
    if not keras.backend.is_float_dtype(sample[LABELS].dtype):
        raise ValueError(
            "MixUp needs one-hot or other float labels, not class ids. "
            "`kd.AugmentedModel(..., num_classes=)` makes them."
        )
    dtype = keras.backend.standardize_dtype(sample[IMAGES].dtype)
    if dtype != "uint8" and "float" not in dtype and len(sample[IMAGES].shape) != 4:
        raise ValueError(f"MixUp blends pixels or float features, not ids. Received: {dtype}")
