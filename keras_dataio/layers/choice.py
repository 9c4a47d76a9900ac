"""Layers that pick other layers for each image."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import keras
from keras import ops
from keras.layers import Layer

from keras_dataio.layers.arguments import number
from keras_dataio.layers.base import register
from keras_dataio.layers.functional.dispatch import Branch, Lottery, alike, dispatch
from keras_dataio.layers.functional.tensors import Tensor, per_image
from keras_dataio.layers.pipeline import CompositeLayer, Pipeline, as_pipeline
from keras_dataio.layers.sample import IMAGES, Sample, entries


class _ChoosingLayer(CompositeLayer):
    def choose(
        self, sample: Sample, lottery: Lottery, pipelines: Sequence[Pipeline | None]
    ) -> Sample:
        """Gives each row the pipeline of its outcome. `None` leaves it as it is."""
        picks = lottery.draw(self.uniform(sample, 2))
        options = [partial(own.transform, training=True) if own else dict for own in pipelines]
        if self.mixes_labels:  # A row's partner may have picked otherwise, so all see all rows.
            results = [option(entries(sample)) for option in options]
            return {**sample, **keras.tree.map_structure(partial(_select, picks), *results)}
        branches = [Branch(option, lottery.spans([at])) for at, option in enumerate(options)]
        return {**sample, **dispatch(picks, branches, entries(sample))}


@register
class RandomChoice(_ChoosingLayer):
    """Applies one of several layers to each image, in training. An image costs only its own.

    Outside training nothing is applied, unless the layers change the images' size: then the first
    one does that.

    Args:
        layers: The options, each a layer or a list of layers. They must give images of one size.
        probabilities: One for each option. They are scaled to add up to 1, and by default equal.
    """

    def __init__(
        self,
        layers: Iterable[Layer | Iterable[Layer]],
        probabilities: Sequence[float] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__([as_pipeline(option) for option in layers], **kwargs)
        odds = [1] * len(self.layers) if probabilities is None else probabilities
        self.probabilities = tuple(number("probabilities", each, 0) for each in odds)
        if len(self.probabilities) != len(self.layers) or not any(self.probabilities):
            raise ValueError(
                "RandomChoice needs at least one layer, and a probability for each, not all 0. "
                f"Received: {len(self.layers)} layers, probabilities={probabilities!r}"
            )
        self._lottery = Lottery(self.probabilities)

    def augment(self, sample: Sample) -> Sample:
        return self.choose(sample, self._lottery, self.layers)

    def infer(self, sample: Sample) -> Sample:
        if not (self.moves_pixels and IMAGES in sample):
            return sample
        result = self.layers[0].transform(sample, False)
        is_resized = tuple(result[IMAGES].shape)[1:] != tuple(sample[IMAGES].shape)[1:]
        return result if is_resized else sample


@register
class RandomApply(_ChoosingLayer):
    """Applies layers to some of the images, in training. Only those cost time.

    Args:
        layers: A layer, or a list to apply together. They must keep the images' size.
        probability: The chance of each image.
    """

    def __init__(
        self, layers: Layer | Iterable[Layer], probability: float = 0.5, **kwargs: Any
    ) -> None:
        super().__init__([as_pipeline(layers)], **kwargs)
        self.probability = number("probability", probability, 0, 1)
        self._lottery = Lottery([self.probability, 1 - self.probability])

    def augment(self, sample: Sample) -> Sample:
        return self.choose(sample, self._lottery, [self.layers[0], None])


def _select(picks: Tensor, *options: Tensor) -> Tensor:
    result, *others = alike(options)
    for pick, other in enumerate(others, 1):
        result = ops.where(per_image(ops.equal(picks, pick), result), other, result)
    return result
