"""Applies a list of layers, ours or not, to a batch and its labels."""

from collections.abc import Sequence
from typing import Any

import keras

from keras_dataio.layers.base import IMAGES, LABELS, MASKS, WEIGHTS, AugmentationLayer, Sample
from keras_dataio.layers.mix_up import MixUp
from keras_dataio.layers.rand_augment import RandAugment

_RESCALING = (keras.layers.Rescaling, keras.layers.Normalization)


def mixes_labels(layer: keras.layers.Layer) -> bool:
    is_keras_mixer = isinstance(layer, keras.layers.MixUp | keras.layers.CutMix)
    return is_keras_mixer or getattr(layer, "mixes_labels", False)


def check_layers(layers: Sequence[keras.layers.Layer]) -> None:
    """Refuses lists that would spoil the labels or the pixels without failing."""
    rescaled = False
    for layer in layers:
        if any(map(mixes_labels, layer._flatten_layers(include_self=False))):
            raise ValueError(
                f"A mixing layer inside {layer.name!r} would get no labels. List it on its own."
            )
        if rescaled and isinstance(layer, RandAugment) and layer.value_range == (0, 255):
            raise ValueError(
                "RandAugment expects 0..255, but follows a layer that rescales. Put that layer "
                "last, or pass `value_range`."
            )
        rescaled |= isinstance(layer, _RESCALING)


def apply_layers(
    layers: Sequence[keras.layers.Layer], x: Any, targets: Sample, *, training: bool
) -> tuple[Any, Sample]:
    """Returns `x` and `targets`, which holds labels and weights, after all the layers."""
    if not layers:
        return x, targets
    key = _image_key(x, layers) if isinstance(x, dict) else None
    sample = {name: value for name, value in targets.items() if value is not None}
    sample[IMAGES] = x if key is None else x[key]
    per_pixel = LABELS in sample and len(sample[LABELS].shape) > 2
    if per_pixel and len(sample[IMAGES].shape) == 4 and not all(map(_keeps_places, layers)):
        raise ValueError(
            "The labels have a value for each pixel, and would not move with their image. Call "
            f"the layers yourself, on a dict with {IMAGES!r} and {MASKS!r}."
        )
    for layer in layers:
        if isinstance(layer, AugmentationLayer):
            sample = layer(sample, training=training)
        elif mixes_labels(layer) and training:
            if WEIGHTS in sample:
                raise ValueError(f"{layer.name} would not mix the weights. Use `kd.layers.MixUp`.")
            sample = layer({name: sample[name] for name in (IMAGES, LABELS)}, training=True)
        else:
            sample[IMAGES] = layer(sample[IMAGES], training=training)
    x = sample[IMAGES] if key is None else {**x, key: sample[IMAGES]}
    return x, {name: sample.get(name) for name in targets}


def _keeps_places(layer: keras.layers.Layer) -> bool:
    return isinstance(layer, (MixUp, *_RESCALING))


def _image_key(x: Sample, layers: Sequence[keras.layers.Layer]) -> str:
    keys = list(x) if len(x) == 1 else [key for key, value in x.items() if len(value.shape) == 4]
    if len(keys) != 1 or (len(x) > 1 and any(map(mixes_labels, layers))):
        raise ValueError(
            "The layers need exactly one input of images, and a mixing layer needs it to be the "
            f"only input. Received: {list(x)}. Choose the inputs with `columns=`."
        )
    return keys[0]
