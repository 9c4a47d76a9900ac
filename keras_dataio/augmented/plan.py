"""Takes a batch through a compiled model's layers, and gives its labels their form."""

from typing import Any

import keras

from keras_dataio import losses
from keras_dataio.augmented import checks, roles
from keras_dataio.augmented.heads import Head, counts_hard_labels
from keras_dataio.augmented.nests import by_name, shaped_like
from keras_dataio.augmented.roles import Named, Roles
from keras_dataio.layers.base import AugmentationLayer, ImageLayer
from keras_dataio.layers.foreign import mixes_labels
from keras_dataio.layers.functional.tensors import dtype_of, real
from keras_dataio.layers.mixing import CutMix, MixUp
from keras_dataio.layers.one_hot import OneHot
from keras_dataio.layers.sample import BOXES, MASKS, WEIGHTS, entries, is_per_pixel, tensors


class Plan:
    """All that follows from a model's layers, outputs and losses, worked out before the steps."""

    def __init__(self, model: Any) -> None:
        outputs, self._codebook = model.seen.outputs or {}, model.codebook
        self._input_names = list(model.seen.declared)
        self._pipelines = list(zip(model.targets, model.pipelines, strict=True))
        self._smoothing = model.label_smoothing
        layers = [layer for pipeline in model.pipelines for layer in pipeline.leaves()]
        mixers = list(filter(mixes_labels, layers))
        self._mixes = bool(mixers)
        self._blends_masks = not all(isinstance(layer, CutMix) for layer in mixers)
        self._one_hot = [layer for layer in layers if isinstance(layer, OneHot)]
        self._needs_images = any(
            isinstance(layer, ImageLayer) and not isinstance(layer, MixUp) for layer in layers
        )
        self._names = list(outputs)
        self._losses = {
            name: losses.compiled_loss(model, name, self._names) for name in self._names
        }
        self._heads = {
            name: Head.of(outputs[name], loss, len(self._names) == 1, model.num_classes)
            for name, loss in self._losses.items()
        }
        is_soft = (
            self._mixes or self._smoothing or any(own.label_smoothing for own in self._one_hot)
        )
        self._hardens = "all" if is_soft and counts_hard_labels(model) else is_soft and "binary"
        self._foreign = [layer for layer in layers if not isinstance(layer, AugmentationLayer)]
        if self._heads:
            checks.check_heads(model, list(self._heads.values()), layers, model.num_classes)

    def apply(self, x: Any, y: Any, weights: Any, training: bool) -> tuple[Any, Any, Any]:
        """The batch as the network and its loss get it."""
        inputs = by_name(x, self._input_names)
        labels = {} if y is None else by_name(y, self._names)
        heads = self._heads_of(labels)
        smoothed = [
            name for name, head in heads.items() if head.has_classes(tuple(labels[name].shape))
        ]
        images = inputs.get(self._main(inputs, 0) or "")
        sorting = Roles(labels, heads, images, self._pipelines[0][1])
        self._check_sparse(heads, sorting.masks)
        # Ids are cheaper to move than one-hot rows, and a lost box's class must stay an id.
        late = [*sorting.boxes.values(), *([] if self._blends_masks else sorting.masks)]
        labels = _encoded(labels, {name: own for name, own in heads.items() if name not in late})
        inputs, labels, weights = self._through_layers(inputs, labels, weights, sorting, training)
        labels = _encoded(labels, {name: own for name, own in heads.items() if name in late})
        for name in smoothed if training and self._smoothing else ():
            labels[name] = heads[name].smooth(labels[name], self._smoothing)
        x = keras.tree.map_structure(_pixels_to_float, shaped_like(x, inputs))
        return x, None if y is None else shaped_like(y, labels), weights

    def _through_layers(
        self, inputs: Named, labels: Named, weights: Any, sorting: Roles, training: bool
    ) -> tuple[Named, Named, Any]:
        targets = entries({**sorting.sort(labels), WEIGHTS: weights})
        for at, (name, pipeline) in enumerate(self._pipelines):
            main = self._main(inputs, at)
            texts = roles.text_inputs(inputs, self._codebook) if name is None else []
            # Masks and boxes belong to the first of several inputs of images.
            aside = entries(targets, (MASKS, BOXES)) if at else {}
            if at and any(map(is_per_pixel, tensors(targets, [WEIGHTS]))):
                aside[WEIGHTS] = targets[WEIGHTS]
            if aside and pipeline.mixes_labels:
                raise ValueError("With masks or boxes, only the first input's layers may mix.")
            sample = {key: own for key, own in targets.items() if key not in aside}
            sample = pipeline.transform(
                {**sample, **roles.sort_inputs(inputs, main, texts)}, training
            )
            inputs = roles.gather_inputs(sample, main, list(inputs))
            targets = {**entries(sample, list(targets)), **aside}
        checks.check_frozen(self._foreign)  # They have only now been built.
        return inputs, sorting.gather(targets, list(labels)), targets.get(WEIGHTS)

    def _main(self, inputs: Named, at: int) -> str | None:
        """The name of the input that a pipeline is for."""
        name = self._pipelines[at][0]
        if name is None:
            main = roles.main_input(inputs)
            if main is None and self._needs_images:
                raise ValueError(
                    f"It is not clear which of the inputs {list(inputs)} the layers are for. Give "
                    "them as a dict by input name, such as `{'left': [...], 'right': [...]}`."
                )
            return main
        positions = {str(position): own for position, own in enumerate(inputs)}
        if name in inputs or name in positions:
            return name if name in inputs else positions[name]
        if len(inputs) == 1 and self._codebook and name in self._codebook.inputs:
            return next(iter(inputs))
        raise ValueError(f"`layers` names the input {name!r}, but the inputs are {list(inputs)}.")

    def _heads_of(self, labels: Named) -> dict[str, Head]:
        return {name: self._heads[output] for name, output in self._outputs_of(labels).items()}

    def _outputs_of(self, labels: Named) -> dict[str, str]:
        """The output that Keras will score each label against: by name, or else by position."""
        names = list(labels) if set(labels) <= set(self._names) else sorted(labels)
        outputs = names if set(labels) <= set(self._names) else self._names
        if len(names) != len(outputs):
            names = outputs = [name for name in names if name in self._heads]
        pairs = zip(names, outputs, strict=True)
        return {name: output for name, output in pairs if hasattr(labels[name], "shape")}

    def _check_sparse(self, heads: dict[str, Head], masks: list[str]) -> None:
        for name, head in heads.items():
            is_blended = self._blends_masks if name in masks else self._mixes or self._one_hot
            if head.kind == "sparse" and (is_blended or self._smoothing):
                checks.refuse_sparse()

    def for_metrics(self, y: Any) -> Any:
        """Binary metrics, and those that count, get the nearest hard labels in training."""
        if y is None or not self._hardens:
            return y
        labels = by_name(y, self._names)
        for name, head in self._heads_of(labels).items():
            if self._hardens in ("all", head.kind):
                labels[name] = head.harden(labels[name])
        return shaped_like(y, labels)

    def check_labels(self, y: Any, where: str) -> None:
        """Checks the class ids among NumPy labels."""
        labels = by_name(y, self._names)
        for name, output in self._outputs_of(labels).items():
            head, values = self._heads[output], labels[name]
            if head.units and (head.kind == "sparse" or head.takes_as_ids(values.shape)):
                ignored = losses.setting(self._losses[output], "ignore_class")
                checks.check_ids(values, head.units, ignored, where)
            elif head.kind == "binary" and values.dtype.kind in "iu":
                checks.check_ids(values, 2, None, where)

    def check_pixels(self, x: Any) -> None:
        inputs = by_name(x, self._input_names)
        for at, (_, pipeline) in enumerate(self._pipelines):
            if (main := self._main(inputs, at)) is not None:
                checks.check_pixels(pipeline, inputs[main])


def _encoded(labels: Named, heads: dict[str, Head]) -> Named:
    return {name: heads[name].encode(own) if name in heads else own for name, own in labels.items()}


def _pixels_to_float(values: Any) -> Any:
    return real(values) if values is not None and dtype_of(values) == "uint8" else values
