"""Takes a batch's inputs and labels through the pipelines, each with the input that it is for."""

from collections.abc import Sequence
from typing import Any

from keras_dataio.augmented import checks, roles
from keras_dataio.augmented.roles import Named
from keras_dataio.fields import Codebook
from keras_dataio.layers.base import AugmentationLayer, ImageLayer
from keras_dataio.layers.mixing import MixUp
from keras_dataio.layers.pipeline import Pipeline
from keras_dataio.layers.sample import BOXES, MASKS, WEIGHTS, Sample, entries, is_per_pixel, tensors


class Router:
    """Applies the pipelines in turn. The labels pass through all of them.

    Args:
        pipelines: Each with the name of its input, or with `None` to find that by the shapes.
        codebook: The model's, which tells the inputs of text.
    """

    def __init__(
        self, pipelines: Sequence[tuple[str | None, Pipeline]], codebook: Codebook | None
    ) -> None:
        self.pipelines, self._codebook = pipelines, codebook
        self.layers = [layer for _, pipeline in pipelines for layer in pipeline.leaves()]
        self._foreign = [own for own in self.layers if not isinstance(own, AugmentationLayer)]
        self._needs_images = any(
            isinstance(layer, ImageLayer) and not isinstance(layer, MixUp) for layer in self.layers
        )

    def apply(self, inputs: Named, targets: Sample, training: bool) -> tuple[Named, Sample]:
        """`targets` has the labels, masks, boxes and weights."""
        for position, (name, pipeline) in enumerate(self.pipelines):
            main = self.input_for(name, inputs)
            texts = roles.text_inputs(inputs, self._codebook) if name is None else []
            aside = _of_first_input(targets) if position else {}
            if aside and pipeline.mixes_labels:
                raise ValueError("With masks or boxes, only the first input's layers may mix.")
            sample = {key: entry for key, entry in targets.items() if key not in aside}
            sample = pipeline.transform(sample | roles.sort_inputs(inputs, main, texts), training)
            inputs = roles.gather_inputs(sample, main, list(inputs))
            targets = entries(sample, list(targets)) | aside
        checks.check_frozen(self._foreign)  # They have only now been built.
        return inputs, targets

    def first_images(self, inputs: Named) -> Any:
        """The input that masks and boxes belong to."""
        name = self.input_for(self.pipelines[0][0], inputs)
        return None if name is None else inputs[name]

    def input_for(self, name: str | None, inputs: Named) -> str | None:
        """The key in `inputs` for a pipeline of that name."""
        if name is None:
            main = roles.main_input(inputs)
            if main is None and self._needs_images:
                raise ValueError(
                    f"It is not clear which of the inputs {list(inputs)} the layers are for. Give "
                    "them as a dict by input name, such as `{'left': [...], 'right': [...]}`."
                )
            return main
        positions = {str(position): key for position, key in enumerate(inputs)}
        if name in inputs or name in positions:
            return name if name in inputs else positions[name]
        if len(inputs) == 1 and self._codebook and name in self._codebook.inputs:
            return next(iter(inputs))
        raise ValueError(f"`layers` names the input {name!r}, but the inputs are {list(inputs)}.")


def _of_first_input(targets: Sample) -> Sample:
    has_places = any(map(is_per_pixel, tensors(targets, [WEIGHTS])))
    return entries(targets, (MASKS, BOXES, WEIGHTS) if has_places else (MASKS, BOXES))
