"""What `AugmentedModel` refuses before the first step."""

from collections.abc import Iterable, Sequence
from typing import Any

import keras
import numpy as np

from keras_dataio.augmented.heads import Head
from keras_dataio.augmented.metrics import sparse_metric
from keras_dataio.errors import DataError
from keras_dataio.fields import Boxes, Codebook, Mask
from keras_dataio.layers.base import AugmentationLayer
from keras_dataio.layers.flip import RandomFlip
from keras_dataio.layers.foreign import moves_pixels
from keras_dataio.layers.pipeline import Pipeline, assumes_value_range

_BYPASSED = ("train_step", "test_step", "predict_step", "compute_loss", "compute_metrics")
_NOT_SPARSE = (
    "`num_classes`, `label_smoothing`, `OneHot` and mixing layers make the labels one-hot, so a "
    "sparse loss cannot take them. Use 'categorical_crossentropy'."
)


def check_network(network: Any) -> None:
    if not isinstance(network, keras.Model):
        raise TypeError(f"`model` must be a `keras.Model`. Received: {network!r}")
    for name in _BYPASSED:
        if getattr(getattr(network, name), "__func__", None) is not getattr(keras.Model, name):
            raise ValueError(
                f"{type(network).__name__} has its own `{name}`, which the wrapper would bypass. "
                "Override it in a subclass of `kd.AugmentedModel`; a step gets its batch from "
                "`self.augment`."
            )


def check_frozen(layers: Iterable[keras.layers.Layer]) -> None:
    for layer in layers:
        if layer.trainable_weights:
            raise ValueError(
                f"{layer.name!r} has trainable weights, but augmentation gets no gradients. Put it "
                "into the network."
            )


def check_heads(model: keras.Model, heads: Sequence[Head], classes: int | None) -> None:
    kinds = {head.kind for head in heads}
    units = [head.units for head in heads if head.kind != "sparse"]
    if classes is not None and not units:
        raise ValueError(_NOT_SPARSE)
    if classes is not None and classes not in [max(own or classes, 2) for own in units]:
        outputs = " and ".join(map(str, units))
        raise ValueError(f"num_classes={classes}, but the network has {outputs} outputs.")
    if "categorical" in kinds and "sparse" not in kinds and (name := sparse_metric(model)):
        raise ValueError(
            f"The labels are made one-hot, but the metric {name} takes class ids. Use its "
            "counterpart, such as 'categorical_accuracy' or `OneHotMeanIoU`."
        )


def check_sparse(head: Head, labels: Any, is_softened: bool) -> None:
    if is_softened:
        raise ValueError(_NOT_SPARSE)
    if len(labels.shape) == head.rank and labels.shape[head.axis] == head.units != 1:
        raise ValueError(
            "The labels are one-hot rows, but a sparse loss takes class ids. Use "
            "'categorical_crossentropy'."
        )


def check_mask_fill(head: Head, masks: Any, layers: Sequence[Any], is_blended: bool) -> None:
    are_ids = head.kind == "sparse" or head.takes_as_ids(masks)
    for fill in (getattr(layer, "mask_fill", 0) for layer in layers):
        if fill and (is_blended if are_ids else head.kind == "categorical"):
            raise ValueError("Masks that are one-hot, as beside `MixUp`, need `mask_fill=0`.")
        if are_ids and head.units and fill not in (*range(head.units), head.ignored):
            raise ValueError(
                f"mask_fill={fill:g} is none of the {head.units} classes. To leave those pixels "
                f"out, use a sparse loss with `ignore_class={fill:g}`."
            )


def check_box_classes(head: Head, layers: Sequence[Any]) -> None:
    can_lose = any(moves_pixels(layer) and not isinstance(layer, RandomFlip) for layer in layers)
    if can_lose and head.kind is not None and head.ignored != -1:
        raise ValueError(
            "A box that leaves its image gets the class -1, which this loss cannot take. Use "
            "`keras.losses.SparseCategoricalCrossentropy(ignore_class=-1)`."
        )


def check_ids(labels: np.ndarray, classes: int, ignored: int | None, where: str) -> None:
    """Out of range, a class id gives NaN or a clipped index, by backend."""
    outside = ~np.isin(labels, [*range(classes), *([] if ignored is None else [ignored])])
    if outside.any():
        raise DataError(
            f"{where} holds the label {labels[outside][0]} in row {np.nonzero(outside)[0][0]}, but "
            f"the network has {classes} classes. Number the classes from 0."
        )


def check_pixels(pipeline: Pipeline, images: np.ndarray) -> None:
    """Taken for 0..255, images of 0..1 would be black to a layer, with no other sign of it."""
    for layer in pipeline.leaves():
        if not isinstance(layer, AugmentationLayer) and not hasattr(layer, "transform_images"):
            return  # It may scale them up.
        if assumes_value_range(layer) and images.dtype.kind == "f" and images.size:
            low, high = images.min(), images.max()
            if 0 < high <= 1 or (low < -0.1 and high < 16):
                raise DataError(
                    f"{type(layer).__name__} expects 0..255, but the first images lie between "
                    f"{low:.3g} and {high:.3g}. Pass it `value_range=`, such as (0, 1)."
                )


def check_followers(codebook: Codebook, layers: Iterable[Any]) -> None:
    """For layers that move pixels: the masks and boxes of the data must be able to go along."""
    formats = {getattr(layer, "bounding_box_format", None) for layer in layers} - {None}
    for name, field in codebook.fields.items():
        if isinstance(field, Mask | Boxes) and name not in codebook.labels:
            raise ValueError(
                f"The layers would move the images but not the input {name!r}. Only labels follow "
                "them. Leave out the layers that move pixels, or crop with `kd.Image`."
            )
        if isinstance(field, Boxes) and formats != {field.format}:
            raise ValueError(
                f"To move the boxes {name!r}, the layers need "
                f"`bounding_box_format={field.format!r}`. "
                f"They have {sorted(map(str, formats)) or 'none'}."
            )
