"""Sorts a batch's inputs and labels into the entries of a sample, and back."""

from collections.abc import Collection, Sequence
from typing import Any

import keras

from keras_dataio.augmented.heads import Head
from keras_dataio.box_formats import BOX_KEYS, CLASS_KEYS
from keras_dataio.fields import Boxes, Codebook, Text
from keras_dataio.fields.base import MAIN
from keras_dataio.fields.codebook import batch_key
from keras_dataio.layers.base import ImageLayer
from keras_dataio.layers.functional.tensors import Tensor, could_equal, dtype_of, is_float
from keras_dataio.layers.pipeline import Pipeline
from keras_dataio.layers.sample import BOXES, FEATURES, IMAGES, LABELS, MASKS, TOKENS, Sample

Named = dict[str, Any]


def main_input(inputs: Named) -> str | None:
    """The input that a plain list of layers is for: the only one, or the only one of images."""
    if len(inputs) == 1:
        return next(iter(inputs))
    images = [name for name, values in inputs.items() if _rank(values) == 4]
    floats = [name for name, values in inputs.items() if _rank(values) and is_float(values)]
    candidates = images or floats
    return candidates[0] if len(candidates) == 1 else None


def text_inputs(inputs: Named, codebook: Codebook | None) -> list[str]:
    """Those that hold tokens. Without a codebook, all rows of integers but a table's categories."""
    if codebook is not None:
        slots = codebook.inputs
        return [
            name
            for name in inputs
            if name in slots
            and isinstance(codebook.fields[slots[name].columns[0]], Text)
            and slots[name].parts[0][1] == MAIN
        ]
    return [
        name
        for name, values in inputs.items()
        if name != "categorical"
        and _rank(values) == 2
        and values.shape[1] != 1
        and dtype_of(values) in ("int32", "int64")
    ]


def sort_inputs(inputs: Named, main: str | None, texts: Collection[str]) -> Sample:
    others = {name: values for name, values in inputs.items() if name != main}
    sample = {
        TOKENS: {name: values for name, values in others.items() if name in texts},
        FEATURES: {name: values for name, values in others.items() if name not in texts},
    }
    sample = {key: own for key, own in sample.items() if own}
    return sample if main is None else {**sample, IMAGES: inputs[main]}


def gather_inputs(sample: Sample, main: str | None, names: Sequence[str]) -> Named:
    found = {**sample.get(TOKENS, {}), **sample.get(FEATURES, {}), main: sample.get(IMAGES)}
    return {name: found[name] for name in names}


class Roles:
    """Which labels are boxes, which are masks, and which belong to the whole row.

    Boxes go by their field, by the name `"boxes"` or `"bounding_boxes"`, or by four numbers a row
    once a layer is given their format. Masks go by having the height and width of the images.
    """

    def __init__(
        self,
        labels: Named,
        heads: dict[str, Head],
        images: Tensor,
        pipeline: Pipeline,
        codebook: Codebook | None,
    ) -> None:
        layers = list(pipeline.leaves())
        self.boxes = _known_boxes(labels, codebook) or _box_names(labels, heads, layers)
        rest = {name: own for name, own in labels.items() if name not in self.boxes.values()}
        data_format = next(
            (layer.data_format for layer in layers if isinstance(layer, ImageLayer)),
            keras.config.image_data_format(),
        )
        self.masks, self.rows = [], []
        for name, values in rest.items():
            has_places = _rank(images) == 4 and _rank(values) > 2
            if has_places and could_equal(_size(values, data_format), _size(images, data_format)):
                self.masks.append(name)
                continue
            head = heads.get(name)
            is_sequence = head is not None and head.kind is not None and head.rank == 3
            if has_places and pipeline.moves_pixels and not is_sequence:
                raise ValueError(
                    f"The labels {name!r}, of shape {tuple(values.shape)}, would not move with "
                    f"their images, of shape {tuple(images.shape)}. Give masks the images' height "
                    "and width, and name boxes 'boxes'."
                )
            self.rows.append(name)

    def sort(self, labels: Named) -> Sample:
        sample = {}
        for key, names in ((LABELS, self.rows), (MASKS, self.masks)):
            if names:  # One goes bare, as Keras's own layers expect it.
                sample[key] = [labels[name] for name in names] if names[1:] else labels[names[0]]
        if self.boxes:
            parts = {key: labels[name] for key, name in self.boxes.items()}
            sample[BOXES] = parts.get(BOXES, parts)
        return sample

    def gather(self, sample: Sample, order: Sequence[str]) -> Named:
        found: Named = {}
        for key, names in ((LABELS, self.rows), (MASKS, self.masks)):
            if names:
                found.update(zip(names, sample[key] if names[1:] else [sample[key]], strict=True))
        for key, name in self.boxes.items():
            found[name] = sample[BOXES] if key == BOXES else sample[BOXES][key]
        return {name: found[name] for name in order}


def _known_boxes(labels: Named, codebook: Codebook | None) -> dict[str, str]:
    """As `_box_names`, for a label with the field `Boxes`. An only label has its output's name."""
    fields = {name: codebook.fields[name] for name in codebook.labels} if codebook else {}
    boxes = {name: field for name, field in fields.items() if isinstance(field, Boxes)}
    if len(boxes) != 1 or not labels:
        return {}
    ((name, field),) = boxes.items()
    if len(fields) == len(labels) == 1:
        return {"boxes": next(iter(labels))}
    found = {"boxes": batch_key(name), "classes": batch_key(field.classes or "")}
    return {key: own for key, own in found.items() if own in labels and found["boxes"] in labels}


def _box_names(labels: Named, heads: dict[str, Head], layers: Sequence[Any]) -> dict[str, str]:
    """The labels that make up the boxes' entry, by their key in it."""
    names = [name for name in BOX_KEYS if name in labels]
    if not names and any(getattr(layer, "bounding_box_format", None) for layer in layers):
        names = [
            name
            for name, values in labels.items()
            if _rank(values) in (2, 3)
            and values.shape[-1] == 4
            and (name not in heads or heads[name].kind is None)
        ]
    if len(names) > 1:
        raise ValueError(
            f"Only one label can be the boxes, but {names} all could. Name it 'boxes'."
        )
    if not names:
        return {}
    if isinstance(labels[names[0]], dict):
        return {BOXES: names[0]}
    # The one class of a whole image stays, even if its box leaves.
    has_several = _rank(labels[names[0]]) == 3
    return {"boxes": names[0], **{key: key for key in CLASS_KEYS if has_several and key in labels}}


def _rank(values: Any) -> int:
    """The number of axes; 0 for `None` and for what is nested further."""
    return len(getattr(values, "shape", ()))


def _size(values: Tensor, data_format: str) -> tuple[Any, ...]:
    start = 2 if data_format == "channels_first" and _rank(values) == 4 else 1
    return tuple(values.shape)[start : start + 2]
