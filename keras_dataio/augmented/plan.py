"""Gives a batch's labels the form that their losses need, before and after the layers."""

from collections.abc import Collection
from typing import Any

import keras

from keras_dataio import losses
from keras_dataio.augmented import checks
from keras_dataio.augmented.heads import Head
from keras_dataio.augmented.metrics import counts_hard_labels
from keras_dataio.augmented.nests import by_name, shaped_like
from keras_dataio.augmented.roles import Named, Roles
from keras_dataio.augmented.routing import Router
from keras_dataio.layers.foreign import mixes_labels
from keras_dataio.layers.functional.tensors import pixels_to_float
from keras_dataio.layers.mixing import CutMix
from keras_dataio.layers.one_hot import OneHot
from keras_dataio.layers.sample import BOXES, WEIGHTS, entries


class Plan:
    """All that follows from a model's layers, outputs and losses, worked out before the steps."""

    def __init__(self, model: Any) -> None:
        outputs = model.seen.outputs or {}
        self._input_names, self._output_names = list(model.seen.declared), list(outputs)
        given = {name: losses.compiled_loss(model, name, list(outputs)) for name in outputs}
        self._heads = {
            name: Head.of(shape, given[name], model.num_classes)
            for name, shape in outputs.items()
            if given[name] is not None or not any(given.values())
        }
        pipelines = list(zip(model.targets, model.pipelines, strict=True))
        self._router, self._smoothing = Router(pipelines, model.codebook), model.label_smoothing
        self._codebook, layers = model.codebook, self._router.layers
        if model.codebook and pipelines[0][1].moves_pixels:
            checks.check_followers(model.codebook, layers)
        mixers = list(filter(mixes_labels, layers))
        encoders = [layer for layer in layers if isinstance(layer, OneHot)]
        self._needs_rows = bool(mixers or encoders)
        self._blends_masks = not all(isinstance(layer, CutMix) for layer in mixers)
        self._hardened_kinds: tuple[str, ...] = ()
        if mixers or self._smoothing or any(layer.label_smoothing for layer in encoders):
            counts = counts_hard_labels(model)
            self._hardened_kinds = ("binary", "categorical") if counts else ("binary",)
        if self._heads:
            checks.check_heads(model, list(self._heads.values()), model.num_classes)

    def apply(self, x: Any, y: Any, weights: Any, training: bool) -> tuple[Any, Any, Any]:
        """The batch as the network and its loss get it."""
        inputs = by_name(x, self._input_names)
        given = {} if y is None else by_name(y, self._output_names)
        heads = self._heads_of(given)
        roles = Roles(
            given,
            heads,
            self._router.first_images(inputs),
            self._router.pipelines[0][1],
            self._codebook,
        )
        self._check(given, heads, roles)
        # Ids are cheaper to move than one-hot rows, and a lost box's class must stay an id.
        late = [*roles.boxes.values(), *([] if self._blends_masks else roles.masks)]
        labels = _encoded(given, heads, [name for name in heads if name not in late])
        targets = entries({**roles.sort(labels), WEIGHTS: weights})
        inputs, targets = self._router.apply(inputs, targets, training)
        labels = _encoded(roles.gather(targets, list(labels)), heads, late)
        for name in roles.masks if self._blends_masks else ():
            if name in heads and heads[name].takes_as_ids(given[name]):
                labels[name] = heads[name].fill_up(labels[name])
        if training and self._smoothing and given:
            for name in self._classes_among(given, heads, roles):
                labels[name] = heads[name].smooth(labels[name], self._smoothing)
        x = keras.tree.map_structure(pixels_to_float, shaped_like(x, inputs))
        return x, None if y is None else shaped_like(y, labels), targets.get(WEIGHTS)

    def encode(self, y: Any, training: bool) -> Any:
        """Makes class ids one-hot, without the layers. What `apply` gave stays as it is."""
        labels = by_name(y, self._output_names)
        for name, head in self._heads_of(labels).items():
            if head.takes_as_ids(labels[name]):
                labels[name] = head.smooth(head.encode(labels[name]), self._smoothing * training)
        return shaped_like(y, labels)

    def for_metrics(self, y: Any) -> Any:
        """Binary metrics, and those that count, get the nearest hard labels in training."""
        labels = by_name(y, self._output_names)
        for name, head in self._heads_of(labels).items():
            if head.kind in self._hardened_kinds:
                labels[name] = head.harden(labels[name])
        return shaped_like(y, labels)

    def _heads_of(self, labels: Named) -> dict[str, Head]:
        """The output that Keras will score each label against: by name, or else by position."""
        heads = {name: self._heads[name] for name in labels if name in self._heads}
        if len(labels) == len(self._heads) != len(heads):
            heads = dict(zip(sorted(labels), self._heads.values(), strict=True))
        return {name: head for name, head in heads.items() if hasattr(labels[name], "shape")}

    def _classes_among(self, labels: Named, heads: dict[str, Head], roles: Roles) -> list[str]:
        """The labels to smooth. Under a loss of the user's own, those of an only output are."""
        names = [
            name
            for name, head in heads.items()
            if name != roles.boxes.get("boxes")
            and (
                head.kind
                or head.takes_as_ids(labels[name])
                or not (head.is_regression or len(heads) > 1)
            )
        ]
        if not names:
            raise ValueError("`label_smoothing` needs classes, but the labels are a regression's.")
        return names

    def _check(self, labels: Named, heads: dict[str, Head], roles: Roles) -> None:
        for name, head in heads.items():
            is_mask = name in roles.masks
            if head.kind == "sparse":
                is_blended = self._blends_masks if is_mask else self._needs_rows
                checks.check_sparse(head, labels[name], bool(is_blended or self._smoothing))
            if is_mask:
                checks.check_mask_fill(head, labels[name], self._router.layers, self._blends_masks)
            elif name in roles.boxes.values() and name != roles.boxes.get("boxes"):
                checks.check_box_classes(head, self._router.layers)

    def check_unlabelled(self) -> None:
        """Refuses to augment images alone if their labels would have to follow."""
        has_places = any(
            head.rank == 4 or name in (BOXES, "boxes") for name, head in self._heads.items()
        ) or any(getattr(layer, "bounding_box_format", None) for layer in self._router.layers)
        if has_places and self._router.pipelines[0][1].moves_pixels:
            raise ValueError(
                "The layers would move the images but not their masks or boxes. In a step of your "
                "own, call `x, y, weights = model.augment(x, y)` and pass `x` to `model.model`."
            )

    def check_labels(self, y: Any, where: str) -> None:
        """Checks the class ids among NumPy labels."""
        labels = by_name(y, self._output_names)
        for name, head in self._heads_of(labels).items():
            values = labels[name]
            if head.kind == "sparse":
                checks.check_sparse(head, values, False)
            if head.units and (head.kind == "sparse" or head.takes_as_ids(values)):
                checks.check_ids(values, head.units, head.ignored, where)
            elif head.kind == "binary" and values.dtype.kind in "iu":
                checks.check_ids(values, 2, None, where)

    def check_pixels(self, x: Any) -> None:
        inputs = by_name(x, self._input_names)
        for name, pipeline in self._router.pipelines:
            if (key := self._router.input_for(name, inputs)) is not None:
                checks.check_pixels(pipeline, inputs[key])


def _encoded(labels: Named, heads: dict[str, Head], names: Collection[str]) -> Named:
    return labels | {name: heads[name].encode(labels[name]) for name in names if name in heads}
