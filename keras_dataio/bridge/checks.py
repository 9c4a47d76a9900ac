"""Matches labels with the model's outputs and loss, before the first step."""

from typing import Any

import keras
import numpy as np

from keras_dataio import losses
from keras_dataio.adapter.batcher import Batcher
from keras_dataio.arrays import Ragged, first_row
from keras_dataio.augmented import AugmentedModel
from keras_dataio.augmented.heads import Head
from keras_dataio.bridge.tracing import symbolic_outputs
from keras_dataio.errors import BadValue, DataError, listed
from keras_dataio.fields import Mask, Text
from keras_dataio.fields.base import Encoded
from keras_dataio.fields.boxes import BoxClasses
from keras_dataio.fields.codebook import batch_key
from keras_dataio.order import Order
from keras_dataio.sources.base import located


def has_own_step(model: keras.Model) -> bool:
    """Whether a subclass decides for itself what to do with a batch."""
    return not isinstance(model, AugmentedModel) and any(
        getattr(type(model), name) is not getattr(keras.Model, name)
        for name in ("train_step", "compute_loss")
    )


def check_pixels(model: keras.Model, batcher: Batcher, order: Order) -> None:
    """Float images may be in another range than augmentation layers assume."""
    has_floats = any(own.dtype == "float32" and len(own.shape) == 3 for own in batcher.specs)
    if isinstance(model, AugmentedModel) and has_floats:
        for batch in list(batcher.batches(order, 0, 1)):
            model.check_pixels(keras.utils.unpack_x_y_sample_weight(batch)[0])


def match_labels(model: keras.Model, batcher: Batcher) -> None:
    """Out of range, a class id gives NaN, a row of zeros or a clipped index, by backend."""
    is_plain = batcher.label_keys and batcher.keeps_labels and not has_own_step(model)
    if not (is_plain and losses.has_loss(model)):
        return
    outputs = symbolic_outputs(model, batcher)
    names = list(outputs)
    if len(names) == 1 < len(batcher.label_keys):
        _stack_labels(batcher, losses.compiled_loss(model), outputs[names[0]].shape)
        return
    for label, key in batcher.label_keys.items():
        name = names[0] if len(names) == 1 else batch_key(label)
        if name not in outputs:
            if len(batcher.label_keys) > 1:
                raise DataError(
                    f"The label {label!r} needs an output of that name, but the model has {names}."
                )
            continue
        loss = losses.compiled_loss(model, name, names)
        is_one_a_step = len(batcher.spec(key).shape) == 1 and outputs[name].shape[2:] == (1,)
        # Keras would drop the output's last axis, and then average the steps before their weights.
        batcher.widens_target = (
            batcher.pads_target and is_one_a_step and not batcher.encoder.recipe.functions
        )
        top = _top_label(model, loss, label, batcher.spec(key), outputs[name].shape)
        if top is not None:
            _check_range(batcher, label, top, loss)


def _stack_labels(batcher: Batcher, loss: Any, shape: tuple[Any, ...]) -> None:
    """Several labels for one output are its columns, as in multi-label classification."""
    fields = batcher.encoder.codebook.fields
    are_numbers = all(
        not batcher.spec(key).shape and len(fields[label].learned.get("classes", ())) <= 2
        for label, key in batcher.label_keys.items()
    )
    fits = tuple(shape[1:]) == (len(batcher.label_keys),) and losses.kind_of(loss) != "sparse"
    if not (are_numbers and fits) or batcher.encoder.recipe.functions:
        raise DataError(
            f"The labels {listed(batcher.label_keys)} need outputs of those names, but the model "
            f"has one output, of shape {tuple(shape[1:])}. One output serves only for labels of "
            "one number a row, with a unit for each, and without `map`."
        )
    batcher.stacks_labels = True
    for label in batcher.label_keys if losses.kind_of(loss) else ():
        _check_range(batcher, label, 1, loss)


def _top_label(
    model: keras.Model, loss: Any, label: str, spec: Any, shape: tuple[Any, ...]
) -> int | None:
    """The greatest label that the model and its loss can take, if there is one."""
    kind = losses.kind_of(loss)
    units = shape[-1] if len(shape) > 1 else 1
    if units is None:
        return None
    one_a_row = len(spec.shape) < len(shape) - 1 or spec.shape[-1:] == (1,)
    if kind == "sparse":
        return units - 1
    if isinstance(model, AugmentedModel):
        head = Head.of(shape, loss, model.num_classes)
        if head.units and head.takes_as_ids(keras.KerasTensor((None, *spec.shape), spec.dtype)):
            return head.units - 1
    if kind == "categorical" and one_a_row:
        raise DataError(
            f"The label {label!r} is one number a row, but the loss expects one-hot rows. Use "
            "'sparse_categorical_crossentropy', or `kd.AugmentedModel` to make them."
        )
    return 1 if kind == "binary" else None


def _check_range(batcher: Batcher, label: str, top: int, loss: Any) -> None:
    encoder = batcher.encoder
    ignored = losses.setting(loss, "ignore_class")
    whole = losses.kind_of(loss) == "sparse"
    field = encoder.codebook.fields[label]
    classes = field.learned.get("classes")

    if isinstance(field, Text) and len(field.tokens) <= top + 1:
        return

    def check(encoded: Encoded, rows: slice) -> None:
        if isinstance(encoded, Ragged):  # Its rows lie end to end, but there may be others.
            first, last = encoded.starts[0], encoded.starts[-1] + encoded.lengths[-1]
            encoded = Ragged(encoded.values[first:last], encoded.starts - first, encoded.lengths)
        values = encoded.values if isinstance(encoded, Ragged) else encoded
        bad = (values < 0) | (values > top)
        if whole and values.dtype.kind == "f":
            bad |= values != values.round()
        if ignored is not None:
            bad &= values != ignored
        if not bad.any():
            return
        row, value = first_row(bad), values[bad][0]
        if isinstance(encoded, Ragged):
            row = int(np.searchsorted(encoded.starts, row, side="right")) - 1
        meaning = f" ({classes[value]!r})" if classes and value >= 0 else ""
        remedy = "Give the model `data.num_classes` outputs"
        if losses.kind_of(loss) == "binary":
            remedy = "For more classes use 'sparse_categorical_crossentropy'"
        other = "number the classes from 0 with `kd.Label(classes=...)`"
        if isinstance(field, Mask):
            remedy = "If that is no class, give the loss `ignore_class`"
            other = "list the stored values in `kd.Mask(values=...)`"
        elif isinstance(field, BoxClasses):
            other = "for the padding of boxes give the loss `ignore_class=-1`"
        with located(encoder.source, label, rows):
            raise BadValue(
                row,
                f"the label is {value}{meaning}, but the model's output and loss take 0 to {top}. "
                f"{remedy}, or {other}.",
            )

    encoder.survey_values(batcher.label_keys[label], check)
